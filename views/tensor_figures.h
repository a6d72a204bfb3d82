#pragma once

#include "views/scene.h"

namespace kvscope {

// The stretch of the selected head that holds the selected position, or else any other. Null if the run has none.
const HeadTensor* shownTensor(const Scene& scene);

// All are of the shown tensor, which must exist.
Figure tensorFigure(const Scene& scene);
Figure tensorErrorFigure(const Scene& scene);
Figure channelFigure(const Scene& scene);
// The position and channel of its largest error.
QPoint worstCell(const HeadTensor& tensor);
// The value at a position and channel, and how it is stored.
QStringList storedValueText(const HeadTensor& tensor, int position, int channel);

}  // namespace kvscope
