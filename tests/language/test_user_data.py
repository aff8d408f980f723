import csv
import unicodedata
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dyckinterp as di
from dyckinterp.language import tables

CLEAN = "string,label,split\n(()),true,train\n((,false,train\n()(),true,id_test\n)(,false,ood_test\n"
EXPECTED = di.Splits(di.Dataset(["(())", "(("]), di.Dataset("()()"), di.Dataset(")("))


def saved(content, name="mine.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


@pytest.mark.parametrize(
    "content",
    [
        *(f"\ufeff{CLEAN}".encode(encoding) for encoding in ("utf-8", "utf-16-be", "utf-16-le")),
        CLEAN.replace("split", "split,note").replace("train", "train,café").encode("cp1252"),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\n\n", "\n  \n", "\n,,\n", ",\n", ',"a, b\nc"\n')),
        *(CLEAN.replace(",", delimiter) for delimiter in (";", "\t", "|", " , ")),
        *(
            CLEAN.replace("true", yes).replace("false", no)
            for yes, no in [("TRUE", "FALSE"), ("1", "0"), ("1.0", "0.0"), ("yes", "No")]
        ),
        "# " + CLEAN.replace("true", f"{1:.18e}").replace("false", f"{0:.18e}"),  # as numpy.savetxt writes it
        *(f"{title}\n{CLEAN}" for title in ("Strings of (),,", "(),made today,", "Brackets,(),")),
        CLEAN.replace(",", ";").replace("true", "1,0").replace("false", "0,0"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "sep=:\n" + CLEAN.replace(",", ":"),
        ("Données (v2), by string\n\n" + CLEAN).encode("cp1252"),
        "string\n" + CLEAN,
        "Columns: id, string, label, split\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("string,label,split", " String ,BALANCED,Split").replace("id_test", "ID test"),
        CLEAN.replace("(())", " ( ( ) )\xa0"),
        "\n".join(",".join(f'"{cell}"' for cell in ["7", *line.split(",")]) for line in CLEAN.splitlines()),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(content):
    assert di.read_splits(saved(content, "misnamed.tsv")) == EXPECTED
    assert di.read_strings("misnamed.tsv") == EXPECTED.train + EXPECTED.id_test + EXPECTED.ood_test


@pytest.mark.parametrize(
    "content", ["(())\n)(\n", '\ufeff"(())"\r\n\r\n ) (', "string\n(())\n)(", "id;string\n1;(())\n2;)("]
)
def test_strings_without_labels_are_labelled_by_nested(content):
    assert di.read_strings(saved(content)) == di.Dataset(["(())", ")("], [True, False])


@pytest.mark.parametrize(
    "content",
    [
        *(f"string,{heading}\n)(,1\n(),0\n" for heading in ("target", "labels", "Balanced?", "")),
        "string,Target\n)(,accept\n(),\n",
        '[{"string": ")(", "target": true}]',
    ],
)
def test_labels_under_another_heading_are_not_replaced_by_the_first_rule(content):
    with pytest.raises(ValueError, match=r"column 2 .* seems to hold labels.* Rename it"):
        di.read_strings(saved(content))


@pytest.mark.parametrize("symbols", ["p∧q", "p∨¬q", "aé", "ñö→", "左右", "αβ", "⟨⟩"])  # noqa: RUF001
def test_utf_8_is_read_as_utf_8(symbols):
    strings = [symbols, symbols[::-1]]
    assert di.read_strings(saved("\n".join(strings)), task=di.Task("any", symbols, 5)).strings == strings


@pytest.mark.parametrize("encoding", ["cp1252", "mac-roman", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("text", ["aé\néa\n", "string,label\naé,1\n"])
def test_a_string_that_cannot_be_decoded_asks_for_utf_8(encoding, text):
    with pytest.raises(ValueError, match=r"mine\.csv, line .*Save the file as UTF-8"):
        di.read_strings(saved(text.encode(encoding)), task=di.Task("any", "aé", 5))


@pytest.mark.parametrize("of_file", ["NFC", "NFD"])
@pytest.mark.parametrize("of_task", ["NFC", "NFD"])
@pytest.mark.parametrize("in_words", [False, True])
def test_decomposed_accents_match_composed_ones(of_file, of_task, in_words):
    own = unicodedata.normalize(of_task, "café thé" if in_words else "aé")
    task, text = di.Task("any", own.split() if in_words else own, 5), unicodedata.normalize(of_file, own)
    assert di.read_strings(saved(text), task=task).strings == di.Dataset(text, task=task).strings == [own]


@given(
    st.lists(st.text('a",;', min_size=1, max_size=6), min_size=1, max_size=5), st.sampled_from(",;\t"), st.booleans()
)
def test_quotes_and_delimiters_that_are_symbols_survive_a_csv_writer(strings, delimiter, quotes_all):
    with Path("mine.csv").open("w", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_ALL if quotes_all else csv.QUOTE_MINIMAL)
        writer.writerows([("string", "label"), *((string, 1) for string in strings)])
    assert di.read_strings("mine.csv", task=di.Task("any", 'a",;', 6)).strings == strings


@pytest.mark.parametrize("strings", [['"a"', "a"], ['"a', 'a"'], ['""', 'a"a'], ['"a"a']])
def test_a_quote_that_is_a_symbol_stays_in_a_tsv_that_was_written_by_hand(strings):
    text = "string\tlabel\n" + "".join(f"{string}\t1\n" for string in strings)
    assert di.read_strings(saved(text), task=di.Task("any", 'a"', 5)).strings == strings


@pytest.mark.parametrize("row", ["1,a,a", "1,a,"])
def test_a_string_is_not_cut_at_a_delimiter_that_is_a_symbol(row):
    with pytest.raises(ValueError, match=r"line 2.*Quote a string"):
        di.read_strings(saved(f"label,string\n{row}\n"), task=di.Task("any", "a,", 5))


def test_a_string_is_not_taken_for_a_header():
    words, letters = di.Task("types", ["string", ",", "number"], 5), di.Task("letters", "stringa", 9)
    for task, lines in [(words, ["string , number", "number"]), (letters, ["ring", "string", "tar"])]:
        assert di.read_strings(saved("\n".join(lines)), task=task).strings == lines
    for task in (words, letters):
        with pytest.raises(ValueError, match=r"line 1.*may be a header"):
            di.read_strings(saved("string\nstring\n"), task=task)
    assert di.read_strings(saved("string,label\nstring,1\n"), task=letters).strings == ["string"]


def test_a_row_above_the_header_is_not_taken_for_a_title():
    with pytest.raises(ValueError, match=r"line 1.*above the header"):
        di.read_strings(saved("(),1\nstring,label\n)(,0\n"))


@pytest.mark.parametrize("content", ['["", "()"]', 'string\n""\n\n()\n', "string,label\n,1\n(),1\n"])
def test_the_empty_string_is_kept(content):
    assert di.read_strings(saved(content)).strings == ["", "()"]


def test_given_labels_win_over_the_rule():
    assert di.read_strings(saved("string,label\n)(,1\n")).labels.tolist() == [True]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("((,", "([,", r"line 3.*'\['"),
        ("((,", "(" * 41 + ",", "line 3.*41 brackets"),
        ("label", "target", "no 'label' column"),
        ("string", "text", "line 1.*no 'string' column"),
        ("split", "split,label", "two 'label' columns"),
        ("((,false", "((,", "line 3.*blank"),
        ("((,false", "((,0.5", "line 3.*'0.5'"),
        ("((,false", "(()),false", "line 3.*labelled False, but True at 2"),
        ("ood_test", "test", "line 5.*'test'"),
        ("ood_test", "train", "no rows in the split 'ood_test'"),
        ("true,train", 'true,train,"oops', "line 2.*quote"),
        ("ood_test\n", 'ood_test,"oops\n( ) , 1, train\n(, 0, train,"', "line 5.*quote"),
        ("ood_test", 'ood_test,"oops', "line 5.*quote"),
        ("split", 'split,"oops', "line 1.*quote"),
    ],
)
def test_a_fault_is_refused_with_the_file_and_line(old, new, message):
    with pytest.raises(ValueError, match=rf"mine\.csv.*{message}"):
        di.read_splits(saved(CLEAN.replace(old, new)))


@pytest.mark.parametrize(
    "content", ["(x)\n()\n", "(),1\n)(,0\n", "", "string\n", "id,string\n0,()\n1;)(", b"PK\x03\x04"]
)
def test_no_line_of_a_plain_file_is_dropped_silently(content):
    with pytest.raises(ValueError, match=r"mine\.csv"):
        di.read_strings(saved(content))


@pytest.mark.parametrize("split", ["id_test", "ood_test"])
def test_test_strings_in_train_are_refused_and_the_advice_drops_them(split):
    with pytest.raises(ValueError, match=r"1 of the test strings also occur in train.* Remove line 6") as refusal:
        di.read_splits(saved(CLEAN + f"((,false,{split}\n"))
    advice = str(refusal.value).partition("that is ")[2].rstrip(".")
    assert di.read_splits(eval(advice, {"table": pd.read_csv("mine.csv")})) == EXPECTED


def test_a_file_past_the_limits_is_refused():
    with Path("huge.csv").open("wb") as file:
        file.truncate(tables.MAX_BYTES + 1)
    with pytest.raises(ValueError, match="200 MB"):
        di.read_strings("huge.csv")
    with pytest.raises(ValueError, match="limit is 2,000,000"):
        di.read_strings(saved("(\n" * (tables.MAX_ROWS + 2)))


def test_a_dataframe_reads_like_its_file():
    frame = pd.read_csv(saved(CLEAN))
    assert di.read_splits(frame) == EXPECTED
    with pytest.raises(ValueError, match=r"row 1.*blank"):
        di.read_splits(frame.assign(label=[1, None, 1, 0]))
    with pytest.raises(ValueError, match=r"row 1.*keep_default_na"):
        di.read_splits(frame.assign(string=["()", None, "(())", ")("]))


@pytest.mark.parametrize("padding", ["", "\n"])
def test_a_stray_nul_is_not_taken_for_utf_16(padding):
    assert di.read_splits(saved("notes\0\n" + CLEAN + padding)) == EXPECTED
    with pytest.raises(ValueError, match=r"line 3.*holds '\\x00'"):
        di.read_splits(saved(CLEAN.replace("((,", "((\0,") + padding))


@pytest.mark.parametrize("between", ["\t", " \t ", "\v", ",", ";"])
def test_two_values_on_a_line_are_never_joined(between):
    with pytest.raises(ValueError, match=r"mine\.csv"):
        di.read_strings(saved(f"()\n(()){between}())(\n"))
    with pytest.raises(ValueError, match="row 0"):
        di.read_splits(pd.DataFrame({"string": [f"(()){between}())("], "label": False, "split": "train"}))


def test_a_label_after_a_space_is_not_joined_to_its_string():
    bits = di.Task("bits", "01", 6)
    with pytest.raises(ValueError, match=r"line 2.*several values"):
        di.read_strings(saved("1 0\n111 1\n"), task=bits)
    assert di.read_strings(saved("1 1 1 1\n"), task=bits).strings == ["1111"]


@pytest.mark.parametrize("name", ["brackets.json", "brackets.txt"])
@pytest.mark.parametrize(
    "text",
    [
        '[["(())", true], [")(", true], ["((", false]]',
        '\ufeff[\r\n  ["(())", 1],\r\n  [")(", "True"],\r\n  ["((", 0.0]\r\n]\r\n',
        '[{"string": "(())", "label": true}, {"Label": true, "String": ")("}, {"string": "((", "balanced": false}]',
    ],
)
def test_a_json_list_is_read_with_its_labels(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert di.read_strings(tmp_path / name) == di.Dataset(["(())", ")(", "(("], [True, True, False])


def test_a_json_list_may_hold_bare_strings_or_splits(tmp_path):
    file = tmp_path / "brackets.json"
    file.write_text('["()", ")("]')
    assert di.read_strings(file) == di.Dataset(["()", ")("])
    file.write_text('[["()", true, "train"], ["((", false, "id_test"], [")(", false, "ood_test"]]')
    assert di.read_splits(file) == di.Splits(*map(di.Dataset, ["()", "((", ")("]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[["()", true], ["(a", false]]', "item 2: the string '.a' holds 'a'"),
        ('[["()", true], ["(("]]', "item 2: the label is blank"),
        ('[["()", null]]', "item 1: the label is blank"),
        ('[[true, "()"]]', "item 1: expected a string, and found true"),
        ('[["()", "((", ")(", "))"]]', r"item 1: expected \[string, label\]"),
        ('[["()", true], ["((", fal', "not valid JSON.*line 1"),
        ('{"data": []}', "must hold a list"),
        ("[]", "holds no strings"),
    ],
)
def test_a_bad_json_list_is_refused_with_its_place(tmp_path, text, message):
    (tmp_path / "brackets.json").write_text(text)
    with pytest.raises(ValueError, match=message):
        di.read_strings(tmp_path / "brackets.json")
