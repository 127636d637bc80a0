import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen

from hlgt_jax.serving.grounder import Answer, Moment
from whenwhat import plots

SENTENCES = ["犬が走る" * 40, "a कुत्ता runs"]
ANSWER = Answer([Moment(1, 2, 0.5)], 0.5, np.arange(4), np.ones(4))


def write_font(path, characters):
    """A triangle for each character."""
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0)), pen.lineTo((50, 700)), pen.lineTo((100, 0)), pen.closePath()
    builder, glyph, names = FontBuilder(1000), pen.glyph(), [".notdef", "triangle"]
    builder.setupGlyphOrder(names)
    builder.setupCharacterMap(dict.fromkeys(map(ord, characters), "triangle"))
    builder.setupGlyf(dict.fromkeys(names, glyph))
    builder.setupHorizontalMetrics(dict.fromkeys(names, (100, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": path.stem, "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path)
    return str(path)


@pytest.mark.filterwarnings("error:Glyph")  # Matplotlib's warning that it drew a box
@pytest.mark.parametrize("has_hindi", [True, False])
def test_no_script_is_drawn_as_boxes(tmp_path, monkeypatch, caplog, has_hindi):
    fonts = [write_font(tmp_path / "Japanese.ttf", "犬が走る")]
    fonts += [write_font(tmp_path / "Hindi.ttf", "कुत्ता")] * has_hindi
    monkeypatch.setattr("matplotlib.font_manager.findSystemFonts", lambda: fonts)
    figure = plots.timeline(4, [(sentence, ANSWER) for sentence in SENTENCES])
    plots.save(figure, tmp_path / "a.png")
    titles = [axis.get_title("left") for axis in figure.axes]
    assert titles[0] == "犬が走る" * 30 + "..."
    assert titles[1] == (SENTENCES[1] if has_hindi else "sentence 2: a ... runs")
    assert ("leaves क, त" in caplog.text) != has_hindi
