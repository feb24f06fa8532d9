import itertools

import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

import tiny
from equalbits.analysis import tables
from equalbits.report import figures


@pytest.mark.parametrize(("dpi", "coinciding"), [(90, 0), (150, 0), (150, 6)])
def test_no_two_labels_of_a_crowded_tradeoff_overlap_at_the_resolution_it_is_saved_at(dpi, coinciding):
    summary = tables.read(tiny.ROOT / "outputs/matched-cpu", "summary")
    summary.loc[summary.index[:coinciding], ["accuracy", "excess"]] = 0.83, 0.2
    figure = figures.tradeoff(summary, "")
    figure.set_dpi(dpi)
    FigureCanvasAgg(figure).draw()
    labels = [text for axes in figure.axes for text in axes.texts if text.get_text() in set(summary["arm"])]
    assert len(labels) == 17
    assert not any(a.get_window_extent().overlaps(b.get_window_extent()) for a, b in itertools.combinations(labels, 2))
