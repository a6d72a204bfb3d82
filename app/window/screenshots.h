#pragma once

#include <filesystem>

namespace kvscope {

class MainWindow;

// A PNG of the window for each view, named after it. Throws if one cannot be written.
void saveScreenshots(MainWindow& window, const std::filesystem::path& folder);

}  // namespace kvscope
