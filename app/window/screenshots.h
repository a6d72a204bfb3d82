#pragma once

#include <filesystem>

namespace kvscope {

class MainWindow;

// window.png, and one PNG for each view, named after it. Throws if one cannot be written.
void saveScreenshots(MainWindow& window, const std::filesystem::path& folder);

}  // namespace kvscope
