import pytest

from dispatchlens_grammar.decoding import to_utf8

UNICODE_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]
ENCODINGS = [*UNICODE_ENCODINGS, "latin-1"]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    "text",
    [
        "module {}",
        # Only a text of even length could also be UTF-16, so both lengths are here.
        "// café\nmodule {}",
        "// cafés\nmodule {}",
        '// café\nutil.global @weights = dense<"0x' + "0000803F" * 2000 + '"> : tensor<2000xf32>\n',
        "// café, encoding = cp037\nmodule {}\n",
    ],
    ids=["ascii", "odd", "even", "weights", "names-an-encoding"],
)
def test_a_file_reads_the_same_in_every_encoding(text, encoding):
    assert to_utf8(text.encode(encoding)) == text.encode()


@pytest.mark.parametrize("encoding", UNICODE_ENCODINGS)
@pytest.mark.parametrize("comment", ["行列の積を計算する", "умножение матриц", "┌──┐ Σ ≤ ∞ 😀"])
def test_comments_keep_their_script(comment, encoding):
    text = f"// {comment}\nfunc.func @f() {{\n  return\n}}\n"
    assert to_utf8(text.encode(encoding)) == text.encode()


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_what_terminals_and_web_pages_add_is_dropped(encoding):
    pasted = '\x1b[1;32mmodule\x1b[0m\xa0attributes {note = "a\xa0b"} {\r}\r\n'
    assert to_utf8(pasted.encode(encoding)).decode() == 'module attributes {note = "a\xa0b"} {\n}\r\n'


def test_binary_data_can_still_be_told_from_text():
    assert b"\0" in to_utf8(bytes(range(256)) * 4)
