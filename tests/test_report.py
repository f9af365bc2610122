"""The HTML page, and the data behind its figures."""

import base64
import io
import re
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

import numpy as np
import polars as pl
import pytest
from PIL import Image

import jmeta
from experiments.data.signals import generate_armband
from jmeta.explanation.plot_data import build_plot_data
from jmeta.explanation.record import UNLABELED_GROUP, Gallery, GalleryRow, PointCloud
from jmeta.explanation.samples import sample_rows

LABELS = np.array(["<script>alert(1)</script>", '"><img src=x onerror=alert(1)>', "{{ 7 * 7 }} &amp; </style>"])
COLUMNS = ["<b>bold</b>", "a`b & c", "</code><iframe>", "<!--", "'quoted'"]


class TreeParser(HTMLParser):
    """Builds an element tree, and fails on a mismatched tag."""

    def __init__(self):
        super().__init__()
        self.builder = TreeBuilder()

    def handle_starttag(self, tag, attributes):
        self.builder.start(tag, dict(attributes))
        if tag in ("meta", "img"):
            self.builder.end(tag)

    def handle_endtag(self, tag):
        assert self.builder.end(tag).tag == tag

    def handle_data(self, data):
        self.builder.data(data)


def parse_html(html):
    parser = TreeParser()
    parser.feed(html.strip())
    return parser.builder.close()


def get_text(element):
    return "".join(element.itertext())


def get_legend(page):
    return [get_text(entry) for entry in page.findall(".//*[@class='jm-legend']/li")]


def render_with_plot(explanation, **changes):
    return parse_html(replace(explanation, plot=explanation.plot._replace(**changes))._repr_html_())


@pytest.fixture(scope="module")
def explanation(table):
    source = jmeta.Source(pl.DataFrame(table.source_x, schema=COLUMNS), LABELS[table.source_y], name="<i>old")
    x, few = pl.DataFrame(10 * table.x, schema=COLUMNS), table.few(4)
    model = jmeta.MetaphorClassifier(source, spaces="scale", random_state=0)
    return model.fit(x[few], LABELS[table.y[few]], unlabeled=x).explain()


@pytest.fixture(scope="module")
def page(explanation, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    explanation.save_report(path)
    return parse_html(path.read_text(encoding="utf-8"))


def test_page_shows_headline_details_ranking_and_loss(page, explanation):
    assert page.find(".//h1").text == explanation.headline
    lines = [get_text(line) for line in page.findall(".//*[@class='jm-lines']/li")]
    assert [line.replace("`", "") for line in lines] == [line.replace("`", "") for line in explanation.details]
    assert [row[0].text for row in page.findall(".//tr")[1:]] == [entry.space for entry in explanation.ranking]
    heights = [float(point.split(",")[1]) for point in page.find(".//polyline").get("points").split()]
    assert np.corrcoef(heights, explanation.plot.loss_curve)[0, 1] < -0.999


def test_names_are_escaped_and_nothing_is_fetched(page):
    assert set(get_legend(page)) == {*LABELS, "unlabeled"}
    assert {code.text for code in page.iter("code")} == set(COLUMNS)
    assert "<i>old" in page.find(".//h1").text
    assert not {element.tag for element in page.iter()} & {"script", "iframe", "img", "link"}
    assert not {name for element in page.iter() for name in element.attrib} & {"href", "src", "onerror"}
    assert not re.search(r"url\(|@import|//", page.find(".//style").text)


def test_notebook_fragment_has_the_same_text_and_scoped_styles(page, explanation):
    fragment = parse_html(explanation._repr_html_())
    assert get_text(fragment) == get_text(page.find(".//*[@class='jmeta-report']"))
    rules = re.findall(r"([^{}]+)\{", re.sub(r"/\*.*?\*/|:is\(.*?\)|@media.*\{", "", fragment.find("style").text))
    selectors = [selector.strip() for rule in rules for selector in rule.split(",")]
    assert selectors
    assert all(selector.startswith(".jmeta-report") for selector in selectors)


def test_page_renders_without_estimates(explanation):
    unknown = replace(explanation, helps=None, ranking=(), epsilon=None, error=None, target_only_error=None)
    page = parse_html(unknown._repr_html_())
    assert "without cross-validation" in get_text(page)
    assert page.find(".//table") is None


def test_failed_save_keeps_the_previous_report(explanation, tmp_path):
    path = tmp_path / "report.html"
    path.write_text("previous")
    with pytest.raises(UnicodeEncodeError):
        replace(explanation, summary="\ud800").save_report(path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("report.html", "previous")]


@pytest.mark.parametrize("shape", [(6, 9), (6, 9, 1), (6, 9, 2), (6, 9, 3), (6, 9, 4)])
def test_gallery_images_decode_to_their_pixels(explanation, shape):
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    gallery = Gallery((LABELS[1], "absent"), (GalleryRow("Target", (pixels, None)),), "")
    (image,) = render_with_plot(explanation, gallery=gallery).iter("img")
    assert image.get("alt") == f"Target: {LABELS[1]}"
    decoded = Image.open(io.BytesIO(base64.b64decode(image.get("src").removeprefix("data:image/png;base64,"))))
    np.testing.assert_array_equal(decoded, pixels.squeeze())


def test_page_handles_coincident_points_no_steps_and_many_classes(explanation):
    cloud, names = PointCloud(np.zeros((3, 2)), np.full(3, 99)), tuple(map(str, range(100)))
    clouds = {"source": cloud, "target": cloud, "mapped": cloud}
    page = render_with_plot(explanation, loss_curve=np.zeros(0), group_names=names, **clouds)
    assert {(circle.get("cx"), circle.get("cy")) for circle in page.iter("circle")} == {("50.0", "50.0")}
    assert get_legend(page)[-1] == "and 76 more"
    assert page.find(".//polyline") is None


def test_bands_with_equal_names_share_a_legend_entry(explanation):
    page = render_with_plot(replace(explanation, is_numeric=True), group_names=("up to 5", "up to 5", "over 5"))
    assert get_legend(page) == ["up to 5", "over 5", "unlabeled"]


def test_points_are_means_of_three_or_more_source_or_unlabeled_rows(explanation):
    plot = explanation.plot
    assert 240 / 5 <= len(plot.source.points) <= 240 / 3
    for cloud in plot.target, plot.mapped:
        assert np.count_nonzero(cloud.groups != UNLABELED_GROUP) == 12
        assert 120 / 5 <= np.count_nonzero(cloud.groups == UNLABELED_GROUP) <= 120 / 3


def test_two_unlabeled_rows_are_not_plotted(table):
    model = jmeta.MetaphorClassifier(table.source, spaces="identity").fit(table.x[:6], table.y[:6], table.x[6:8])
    np.testing.assert_array_equal(model.explain().plot.target.groups, table.y[:6])


def quantize_image(image):
    return (255 * image / 16).round()[..., None]


@pytest.fixture(scope="module")
def image_model(digits):
    few, x = digits.few(1), 16 - digits.x
    return jmeta.MetaphorClassifier(digits.source, spaces="geometric").fit(x[few], digits.y[few], unlabeled=x[:120])


def test_image_gallery_shows_labeled_rows_and_source_class_means(digits, image_model):
    target, mapped, source = image_model.explain().plot.gallery.rows
    for label, row in enumerate(digits.few(1)):
        np.testing.assert_allclose(target.cells[label], quantize_image(16 - digits.x[row]), atol=1)
        np.testing.assert_allclose(mapped.cells[label], quantize_image(digits.x[row]), atol=1)
        class_mean = digits.source_x[digits.source_y == label].mean(0)
        np.testing.assert_allclose(source.cells[label], quantize_image(class_mean), atol=1)


def test_source_class_with_two_rows_has_no_image(image_model):
    sample = sample_rows(image_model._result.plan.tasks[0], image_model.predictor_.metaphors[0])
    is_kept = (sample.source_groups != 4) | (np.cumsum(sample.source_groups == 4) <= 2)
    sample = sample._replace(source_x=sample.source_x[is_kept], source_groups=sample.source_groups[is_kept])
    cells = build_plot_data(sample, np.zeros(0)).gallery.rows[-1].cells
    assert [index for index, cell in enumerate(cells) if cell is None] == [4]


def test_file_of_a_single_metaphor_holds_no_labeled_image(image_model, tmp_path):
    assert image_model.explain().plot.gallery is not None
    image_model.save(tmp_path / "model.jmeta")
    assert jmeta.load(tmp_path / "model.jmeta").explain().plot.gallery is None


def test_gallery_without_labels_shows_no_single_image(digits):
    x = digits.x[:120]
    gallery = jmeta.MetaphorClassifier(digits.source, spaces="geometric").fit(unlabeled=x).explain().plot.gallery
    rows = quantize_image(np.concatenate([x, digits.source_x]))
    cells = [cell for row in gallery.rows for cell in row.cells]
    assert len(cells) == 30
    assert min(np.abs(rows - cell).max((1, 2, 3)).min() for cell in cells) > 20


def test_signal_gallery_shows_windows_and_class_amplitudes():
    source_x, source_y = generate_armband(250, 1, channel_count=6)
    x, y = generate_armband(100, 2, channel_count=6)
    model = jmeta.MetaphorClassifier(jmeta.Source(source_x, source_y, kind="signals"), spaces="ring", steps=0)
    explanation = model.fit(np.roll(x, 2, 2)[:15], y[:15], unlabeled=np.roll(x, 2, 2)).explain()
    target, mapped, amplitudes, _ = explanation.plot.gallery.rows
    window = x[np.flatnonzero(y == 0)[0]]
    assert np.corrcoef(target.cells[0].series[2], window[:, 0])[0, 1] > 0.99
    assert np.corrcoef(mapped.cells[0].series[0], window[:, 0])[0, 1] > 0.95
    np.testing.assert_allclose(amplitudes.cells[0].series[1], source_x[source_y == 0].std(1).mean(0), rtol=1e-3)
    assert len(parse_html(explanation._repr_html_()).findall(".//*[@class='jm-gallery']/svg")) == 4 * 5
