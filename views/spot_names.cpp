#include <numeric>

#include "views/figure_frame.h"

namespace kvscope {

QPointF pixelOf(QPointF point, const PlotAxis& x, const PlotAxis& y, const QRect& plot) {
    return {plot.left() + shareAlong(x, point.x()) * plot.width(),
            plot.bottom() - shareAlong(y, point.y()) * plot.height()};
}

std::vector<QRect> placeSpotNames(const Panel& panel, const PlotAxis& y, const QRect& plot, const Lettering& letters) {
    constexpr int reach = 5;
    std::vector<QRect> taken;
    for (const Spot& spot : panel.spots) {
        const QPoint centre = pixelOf(spot.at, panel.x, y, plot).toPoint();
        taken.emplace_back(centre - QPoint(reach, reach), centre + QPoint(reach, reach));
    }
    // Where room is short, the selected spot is named first.
    std::vector<size_t> order(panel.spots.size());
    std::ranges::iota(order, 0);
    std::ranges::stable_partition(order, [&](size_t index) { return panel.spots[index].selected; });

    std::vector<QRect> names(panel.spots.size());
    for (const size_t index : order) {
        if (panel.spots[index].hollow) continue;
        const QSize size(std::min(letters.width(panel.spots[index].name) + 1, plot.width() / 2), letters.height());
        const QPoint centre = taken[index].center();
        const int right = centre.x() + reach + 3;
        const int left = centre.x() - reach - 3 - size.width();
        const int level = centre.y() - size.height() / 2;
        const int above = centre.y() - size.height();
        const int middle = std::min(centre.x() - size.width() / 2, plot.right() - size.width());
        for (const QPoint corner : {QPoint(right, level), QPoint(left, level), QPoint(right, above),
                                    QPoint(left, above), QPoint(right, centre.y()), QPoint(left, centre.y()),
                                    QPoint(middle, above - reach - 1), QPoint(middle, centre.y() + reach + 1)}) {
            const QRect name(corner, size);
            const auto meets = [&](const QRect& other) { return other.intersects(name); };
            if (!plot.contains(name) || std::ranges::any_of(taken, meets)) continue;
            taken.push_back(names[index] = name);
            break;
        }
    }
    return names;
}

}  // namespace kvscope
