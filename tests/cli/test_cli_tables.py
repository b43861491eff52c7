"""Files as people save them give the clean file's values, or an error that names the line."""

import gzip
import random
from contextlib import suppress

import pandas as pd
import pytest

import dagmm
from dagmm.cli.inputs import load_for

CLEAN = "id,sky,wind speed\na,sun,1.5\na,None,-0.25\nb,café,1234.5\nb,,\n"
GERMAN = "id;sky;wind speed\na;sun;1,5\na;None;-0,25\nb;café;1.234,5\nb;;\n"
R = (
    '"id","sky","wind speed"\n"1","a","sun",1.5\n"2","a","None",-0.25\n"3","b","café",1234.5\n'
    '"4","b",NA,NA\n'
)
NOTE = "A note, with commas, of which, at times, there are, many.\nAnd lines.\n" * 20_000
WEATHER = dagmm.Model(
    "P(s[t] | s[t-1]) P(sky[t] | s[t]) P(`wind speed`[t] | s[t])",
    {"s": 2, "wind speed": dagmm.Gaussian()},
)


@pytest.fixture
def load(tmp_path):
    def load(content, model=WEATHER, name="data.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load_for([model], {"data": str(tmp_path / name), **options}).columns

    return load


def alone(family=None):
    return dagmm.Model("P(x[t])", {} if family is None else {"x": family})


def values(column):
    return [None if pd.isna(value) else value for value in column.tolist()]


SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": GERMAN,
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "title": "Wind speed, sky, and more; 2024\n\n" + CLEAN,
    "padded title": "Sky;;\n;;\n" + GERMAN,
    "blank rows": CLEAN.replace("\nb,c", "\n\n  \n,,\nb,c") + ",,\n\n",
    "names": CLEAN.replace("id,sky,wind speed", "ID, Sky ,Wind_Speed"),
    "padding": CLEAN.replace(",", " , "),
    "quoted": CLEAN.replace("1234.5", '"1,234.5"').replace("sun", '"sun"'),
    "decomposed accent": CLEAN.replace("é", "e\u0301"),
    "typographic minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "NA for a number": CLEAN.replace("b,,", "b,,NA"),
    "a currency": CLEAN.replace("1.5", "$1.5")
    .replace("-0.25", "($0.25)")
    .replace("1234.5", '"$1,234.5"'),
    "a currency after": GERMAN.replace("5\n", "5\xa0€\n"),
    "a row of units": CLEAN.replace("speed\n", "speed\n,,(m/s)\n"),
    "a separator after each row": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "R": R,
    "R, with spaces": R.replace(",", " "),
    "R, unquoted": R.replace('"', "").replace("NA", ""),
    "a long note": CLEAN.replace("\n", ",note\n").replace("5,note", f'5,"{NOTE}"', 1),
    "12,000 columns": CLEAN.replace("\n", "".join(f',"{i}"' for i in range(12_000)) + "\n"),
    "an index column": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_saved_form_gives_the_clean_values(content, load):
    columns = load(content, by=["id"])
    assert values(columns["id"]) == ["a", "a", "b", "b"]
    assert values(columns["sky"]) == ["sun", "None", "café", None]
    assert values(columns["wind speed"]) == [1.5, -0.25, 1234.5, None]


def test_compression_encodings_and_parquet(load):
    frame = pd.DataFrame({"Sky": ["sun", "None", "café", None], "wind speed": 1.0})
    assert load(frame.to_parquet())["sky"].to_pylist() == ["sun", "None", "café", None]
    assert load(gzip.compress(CLEAN.encode()), name="a.csv.gz")["sky"][2] == "café"
    assert load(CLEAN.encode("utf-16"), encoding="utf-16")["sky"][2] == "café"
    with pytest.raises(dagmm.DataError, match="--encoding"):
        load(CLEAN.encode("cp1252"))


@pytest.mark.parametrize(
    ("cells", "labels", "expected"),
    [
        (["07", "7", "None", "Na"], None, ["07", "7", "None", "Na"]),
        (["07", "7"], None, ["07", "7"]),
        (["1", "2", '""'], None, [1, 2, None]),
        (["1.1", "1.10"], None, ["1.1", "1.10"]),
        (["'", "#", " ", "a"], None, ["'", "#", " ", "a"]),
        (["1.0", "1", "07"], 8, [1, 1, "07"]),
        (["NA", "EU"], ["EU", "NA"], ["NA", "EU"]),
        (["Dry", "ｄｒｙ", "WET", "damp"], ["dry", "wet"], ["dry", "dry", "wet", "damp"]),
        (["us", "US", "Us"], ["us", "US"], ["us", "US", "Us"]),
        (['"sit"', "NA", '"NA"', '"fly"'], None, ["sit", None, "NA", "fly"]),
        (['"NA"', "NA"], ["EU", "NA"], ["NA", None]),
        (["7", "07"], ["07", "7"], ["7", "07"]),
        (["TRUE", "False"], [False, True], [True, False]),
        ([" a", "a"], ["a", " a"], [" a", "a"]),
    ],
)
def test_labels_keep_their_spelling(cells, labels, expected, load):
    assert values(load("\n".join(["x", *cells]), alone(labels))["x"]) == expected


def test_a_line_of_spaces_is_a_blank_line(load):
    for family in None, dagmm.Poisson():
        with pytest.raises(dagmm.DataError, match=r"line 3.*--empty-rows"):
            load("x\n1\n  \n2\n", alone(family))
        assert values(load("x\n1\n2\n\n  \n", alone(family))["x"]) == [1, 2]


def test_an_id_is_the_same_however_its_accent_is_stored(load):
    ids = load("id,x\ncafé,a\ncafe\u0301,b\ncafe,a\n", alone(), by=["id"])["id"]
    assert values(ids) == ["café", "café", "cafe"]


@pytest.mark.parametrize("title", ["", "xy\n", "xy,\n", "Letters, xy, 2024\n\n"])
def test_neither_a_title_nor_a_row_passes_for_the_header(title, load):
    for name in ["xy"] if title else ["xy", "o"]:
        model = dagmm.Model(f"P({name}[t] | s[t]) P(s[t])")
        columns = load(f"{title}before,{name}\na,s\ns,o\nsequence,n\n", model)
        assert values(columns[name]) == ["s", "o", "n"]


def test_gaps_are_named_by_the_user(load):
    assert values(load("x\n1\nNA\n", alone(), missing=("NA",))["x"]) == [1, None]
    assert values(load("x\n1\n-999\n", alone(dagmm.Gaussian()), missing=("-999",))["x"]) == [
        1,
        None,
    ]
    with pytest.raises(dagmm.DataError, match="looks like numbers apart from 'lost'"):
        load("x\nlost\n" + "\n".join(map(str, range(20))), alone())


def test_a_comma_is_not_guessed(load):
    model = alone(dagmm.Gaussian())
    assert values(load("x\n3,5\n1,234\n", model)["x"]) == [3.5, 1.234]
    assert values(load("t;x\n1;1,234\n", model)["x"]) == [1.234]
    assert values(load('t,x\n1,"1,234"\n', model, decimal=".")["x"]) == [1234]
    with pytest.raises(dagmm.DataError, match=r"line 3: '1,234'.*--decimal"):
        load('t,x\n1,5\n2,"1,234"\n', model)
    with pytest.raises(dagmm.DataError, match=r"line 3: '2\.5'"):
        load("t;x\n1;1,5\n2;2.5\n", model)


def test_a_point_among_semicolons_is_not_guessed(load):
    model = alone(dagmm.Gaussian())
    with pytest.raises(dagmm.DataError, match=r"line 3: '1\.000'.*--decimal"):
        load("t;x\n1;950\n2;1.000\n", model)
    assert values(load("t;x\n1;950\n2;1.000\n", model, decimal=",")["x"]) == [950, 1000]
    assert values(load("t;x\n1;0.5\n2;1.000\n3;2\n", model)["x"]) == [0.5, 1, 2]


def test_an_empty_row_of_variables_alone_may_be_a_time_step(load):
    content = "sky,wind speed\nsun,1\n,\nsun,2\n"
    with pytest.raises(dagmm.DataError, match=r"line 3.*--empty-rows"):
        load(content)
    assert values(load(content, empty_rows="gap")["wind speed"]) == [1, None, 2]
    assert values(load(content, empty_rows="skip")["wind speed"]) == [1, 2]
    with pytest.raises(dagmm.DataError, match=r"line 3.*--empty-rows"):
        load("x\n1\n\n2\n", alone())
    assert values(load("x\n1\n\n2\n", alone(), empty_rows="skip")["x"]) == [1, 2]
    assert values(load("x\n1\n\n2\n", alone(), empty_rows="gap")["x"]) == [1, None, 2]


def test_a_stray_quotation_mark_loses_no_rows(load):
    content = 'x\ttag\n"\tmark\nyes\tword\n"\tmark\n'
    with pytest.raises(dagmm.DataError, match=r"line 2.*--no-quotes"):
        load(content, alone())
    assert values(load(content, alone(), no_quotes=True)["x"]) == ['"', "yes", '"']
    assert values(load('x,note\na,"two\nlines"\nb,\n', alone())["x"]) == ["a", "b"]
    with pytest.raises(dagmm.DataError, match="line 2"):
        load('x,note\na,"open\nb,lost\n', alone())
    with pytest.raises(dagmm.DataError, match="line 3"):
        load('note,x\nfine,a\n",b\n",c\n', alone())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "It is empty"),
        ("a,b\n1,2\n", "no header that names any of 's', 'sky'"),
        ("id,sky,wind speed\n", "no rows"),
        ("Title\n\n" + CLEAN + "\nc,sun,1,5\n", "line 9: 'c,sun,1,5' has 4 cells"),
        ("Title\n\n" + CLEAN + "\n,,\nc,sun,calm\n", "line 10: 'calm' in column 'wind speed'"),
        (CLEAN + "Total,,1235.75\n", "line 6: 'Total'"),
        (CLEAN + ",sun,2\n", "line 6: column 'id' is empty"),
        ("id,Sky,SKY\n1,2,3\n", "columns 2 and 3 could both be 'sky'"),
        (CLEAN + CLEAN, "line 6: the header comes again"),
        (CLEAN.replace("1.5", "$1.5").replace("-0", "£0"), "line 3: '£0.25'"),
        (R.replace('"b",NA', "NA,NA"), "line 5: column 'id' is empty"),
        ("id,sky,wind speed\n1,sun,1,5\n2,sun,2,5\n", "has 4 cells.*row names"),
        ("id,sky,wind speed\nx,y,calm\na,sun,1\n", "line 2.*--header-rows 2"),
        (b"PAR1 cut short PAR1", "cannot be read"),
    ],
)
def test_what_cannot_be_read_is_named(content, message, load):
    with pytest.raises(dagmm.DataError, match=message):
        load(content, by=["id"])


@pytest.mark.parametrize("mark", ["NA", "N/A", "NaN", "nan", "null", "NULL"])
@pytest.mark.parametrize("other", ["sit", '"a,b"', "1"])
def test_an_unquoted_mark_among_labels_is_not_guessed(mark, other, load):
    content = f"t,x\n1,{other}\n2,{mark}\n"
    with pytest.raises(dagmm.DataError, match=r"line 3.*--missing.*--not-missing"):
        load(content, alone())
    assert values(load(content, alone(), missing=(mark,))["x"])[1] is None
    assert values(load(content, alone(), not_missing=(mark,))["x"])[1] == mark


def test_a_quoted_header_shows_that_na_among_numbered_labels_is_a_gap(load):
    assert values(load('"x"\n"1",2\n"2",NA\n"3",1\n', alone())["x"]) == [2, None, 1]


def test_parquet_is_matched_to_labels_and_gaps_as_text_is(load):
    model = dagmm.Model("P(x[t]) P(y[t])", {"x": ["dry", "wet"], "y": dagmm.Gaussian()})
    frame = pd.DataFrame({"x": ["Dry", "?", None], "y": pd.array([1, -999.9, 2], "float32")})
    for content in frame.to_parquet(), frame.to_csv().replace(".9", ".90"):
        columns = load(content, model, missing=("?", "-999.9"))
        assert values(columns["x"]) == ["dry", None, None]
        assert values(columns["y"]) == [1, None, 2]


@pytest.mark.parametrize(
    ("header", "options"),
    [
        ("Price,x,y\nTicker,ACME,ACME\nDate,,", {}),
        ("Date,x,y\n,ACME,ACME", {}),
        ("Date,x,y\nUTC,°C,m/s", {}),
        ("Date,x,y\n1,2,3", {"header_rows": 2}),
    ],
)
def test_further_rows_of_a_header_are_not_data(header, options, load):
    content = f"{header}\n2024-01-02,5,6\n2024-01-03,7,8\n"
    columns = load(content, alone(), order=["Date"], **options)
    assert values(columns["x"]) == [5, 7]
    assert columns["Date"].to_pylist() == ["2024-01-02", "2024-01-03"]


def test_a_first_row_of_failures_is_not_taken_for_the_header(load):
    for content in "x,y\nERR,ERR\n1,2\n", "day,x\n2024-01-01,ERR\n2024-01-02,1\n":
        with pytest.raises(dagmm.DataError, match=r"line 2.*ERR"):
            load(content, alone(dagmm.Gaussian()))
        assert values(load(content, alone(dagmm.Gaussian()), missing=("ERR",))["x"]) == [None, 1]


def test_a_first_row_of_labels_is_not_taken_for_the_header(load):
    model, content = dagmm.Model("P(x[t]) P(y[t])"), "x,y\nstart,none yet\n1,2\n"
    with pytest.raises(dagmm.DataError, match="--header-rows 1"):
        load(content, model)
    assert values(load(content, model, header_rows=1)["x"]) == ["start", "1"]


def test_a_damaged_file_is_read_or_refused(load):
    strangers = [
        *"\",;\t\n\r $(['\0",
        "NA",
        "\n\n",
        "2024-01-31",
        "-",
        "é",
        "1e999",
        "sky",
        "12:30",
    ]
    accepted = 0
    for seed in range(300):
        rng = random.Random(seed)
        letters = list(rng.choice([CLEAN, GERMAN, R, "sky\nsun\nNone\n"]))
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(letters))
            letters[at : at + rng.randint(0, 2)] = rng.choice(strangers)
        with suppress(dagmm.DagmmError):
            load("".join(letters), **rng.choice([{}, {"by": ["id"]}, {"order": ["id"]}]))
            accepted += 1
    assert 0 < accepted < 300
