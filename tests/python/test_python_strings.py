"""Strings and the operators on them, with ONNX Runtime as the reference."""

import numpy as np
import onnx
import onnx.reference
import pytest
from built import random, weft
from conftest import assert_close, parse_model, run_reference

HEADER = '<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 4]>'
WORDS = np.array([["a", "", "Straße"], ["猫", "a", "x" * 300], ["b\0c", "b", "a"]], object)


def model_of(text, weights=None):
    return parse_model(text if text.startswith("<") else HEADER + text, weights)


def run(model, devices="cpu", **feed):
    session = weft.InferenceSession(model, devices=devices, verify=True)
    return dict(zip((p.name for p in session.get_outputs()), session.run(None, feed), strict=True))


def check(text, weights=None, expected=None, **feed):
    model = model_of(text, weights)
    expected = expected or run_reference(model, feed)
    for devices in "cpu", "cpu:0,cpu:1":
        assert_close(run(model, devices, **feed), expected, 1e-6)


def words(*items):
    return np.array(items, object)


@pytest.mark.parametrize(
    "body",
    [
        "y = Identity(x)",
        "y = Transpose(x)",
        "y = Concat<axis = 0>(x, table)",
        "y = Gather<axis = 1>(x, pair)",
        "y = Gather(other, square)",
        "y = Tile(x, pair)",
        "y = Slice(x, zero, two, zero)",
        "y = ScatterND(x, first, table2)",
        "u = Unsqueeze(x, zero) \n e = Expand(u, cube) \n y = Flatten(e)",
        "same = Equal(x, table) \n y = Where(same, x, other)",
        'a = Constant<value_string = "a">() \n is_a = Equal(x, a) \n y = Where(is_a, other, x)',
        'c = Constant<value_strings = ["1", "2", "3"]>() \n y = StringConcat(x, c)',
        "same = Equal(x, table) \n at = NonZero(same) \n t = Transpose(at) \n"
        "found = GatherND(x, t) \n two_of = StringConcat(found, found) \n"
        "y = Unsqueeze(two_of, zero)",
    ],
)
def test_moving_and_comparing(body):
    weights = dict(table=WORDS[::-1], table2=WORDS[:1, ::-1], other=words("?"))
    weights |= dict(
        pair=[2, 1], zero=[0], two=[2], cube=[2, 3, 3], first=[[1]], square=[[0, -1]] * 2
    )
    check(f"g (string[N,3] x) => (string[?,?] y) {{ {body} }}", weights, x=WORDS)


def test_what_an_input_may_be():
    session = weft.InferenceSession(
        model_of("g (string[N] x) => (string[N] y) { y = Identity(x) }")
    )
    assert session.get_inputs()[0].type == "tensor(string)"
    texts = ["é", "", "ab"]
    encoded = [text.encode() for text in texts]
    for x in texts, encoded, np.array(texts), np.array(encoded), np.array(texts[::-1], ">U3")[::-1]:
        (y,) = session.run(None, {"x": x})
        assert y.dtype == object and list(y) == texts
    assert session.run(None, {"x": []})[0].shape == (0,)
    assert session.run(None, {"x": [b"\xff"]})[0][0].encode(errors="surrogateescape") == b"\xff"
    assert "str[5]" in session.inspect(shapes={"x": [5]})
    with pytest.raises(weft.BadInputError, match='input "x": expected strings, found .*int'):
        session.run(None, {"x": ["a", 1]})
    with pytest.raises(weft.BadInputError, match="is float32 .* but the model expects string"):
        session.run(None, {"x": random(2)})
    with pytest.raises(weft.BadArgumentError, match='output "y": strings cannot be written'):
        session.run_tensors(None, {"x": texts}, out={"y": words("", "", "")})


@pytest.mark.parametrize("trips", [3, 300])
def test_in_a_loop(trips):
    text = """g (string[N] x, int64 n) => (string[N] y) {
        y = Loop(n, , x) <body = b (int64 i, bool go, string[N] s) => (bool on, string[N] t) {
            on = Identity(go)
            digits = Cast<to = 8>(i)
            t = StringConcat(s, digits) }> }"""
    check(text, x=words("a", "", "b"), n=np.array(trips))


def test_in_sequences():
    text = """g (seq(string[?]) list, string[N] x) => (seq(string[?]) longer) {
        twice = StringConcat(x, x)
        longer = SequenceInsert(list, twice) }"""
    for items in [], [words("a"), words(), words("é", "")]:
        longer = run(model_of(text), "cpu:0,cpu:1", list=items, x=["p", "q"])["longer"]
        assert list(map(list, longer)) == [*map(list, items), ["pp", "qq"]]


def test_a_small_model_cannot_fill_the_memory():
    x = words(*["a"] * 20000, "b " * 20000)
    text = "g (string[N] x) => (string[N,K] y) { y, n = StringSplit(x) }"
    with pytest.raises(weft.UnsupportedError, match=r"\(StringSplit\).*limit of 1024 MiB"):
        run(model_of(text), x=x)


def test_many_different_strings():
    x = np.arange(5000).astype(str).astype(object)
    check("g (string[N] x) => (string[N] y) { y = StringConcat(x, x) }", x=x)


@pytest.mark.parametrize(
    ("element", "numbers"),
    [
        ("float", np.float32([0.1, -2, 1e20, 123456789, np.nan, np.inf, -np.inf])),
        ("double", np.float64([1 / 3, 1e-300])),
        ("int64", np.int64([-(2**63), 2**63 - 1, 0])),
        ("uint64", np.uint64([2**64 - 1, 7])),
        ("int8", np.int8([-128, 5])),
        ("bool", np.array([True, False])),
    ],
)
def test_cast_there_and_back(element, numbers):
    body = "text = Cast<to = 8>(x) \n y = CastLike(text, x)"
    check(f"g ({element}[N] x) => (string[N] text, {element}[N] y) {{ {body} }}", x=numbers)


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        ("y = Cast<to = 1>(x)", weft.BadInputError, 'a number as element 1, found "1,5"'),
        ("y = Add(x, x)", weft.BadModelError, "add is not defined for string"),
        ("y = ReduceMax(x)", weft.BadModelError, "string"),
        ("y = MatMul(x, x)", weft.BadModelError, "string"),
        ("y = Gather(x, x)", weft.BadModelError, "string"),
        ("s = Shape(x) \n y = StringConcat(x, s)", weft.BadModelError, "strings as input 1"),
        ('y = StringNormalizer<locale = "tr_TR">(x)', weft.UnsupportedError, "tr_TR"),
    ],
)
def test_misuse_names_the_node(body, error, message):
    with pytest.raises(error, match=f'node "y" .*{message}'):
        run(model_of(f"g (string[N] x) => (float[N] y) {{ {body} }}"), x=["1", "1,5"])


@pytest.mark.parametrize(
    "attributes", ["", "<maxsplit = 1>", '<delimiter = "--">', '<delimiter = " ", maxsplit = 0>']
)
def test_split(attributes):
    text = f"g (string[N] x) => (string[N,K] y, int64[N] n) {{ y, n = StringSplit{attributes}(x) }}"
    x = words(" a  b c", "--a----b--", "é", "---", "a b")
    check(text, x=x)
    x = words("", "\ta\nb", " ")  # here ONNX Runtime departs from ONNX's reference
    y, n = onnx.reference.ReferenceEvaluator(model_of(text)).run(None, {"x": x})
    check(text, expected={"y": y, "n": n}, x=x)


@pytest.mark.parametrize("action", ["NONE", "LOWER", "UPPER"])
@pytest.mark.parametrize("is_case_sensitive", [0, 1])
def test_normalizer(action, is_case_sensitive):
    settings = f'case_change_action = "{action}", is_case_sensitive = {is_case_sensitive}'
    text = f"""g (string[1,N] x) => (string[1,K] y) {{
        y = StringNormalizer<{settings}, stopwords = ["Über", "и"], locale = "C.UTF-8">(x) }}"""
    check(text, x=words(["über", "Über", "И", "Ελλάδα", "", "Mixed"]))
    check(text, x=words(["Über"]))
    if action != "NONE":
        with pytest.raises(weft.BadInputError, match="expected UTF-8"):
            run(model_of(text), x=[[b"\xc3"]])


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize(("shortest", "skips"), [(1, 2), (2, 0)])
def test_tf_idf_of_words(mode, shortest, skips):
    text = f"""g (string[N,C] x) => (float[N,6] y) {{
        y = TfIdfVectorizer<mode = "{mode}", min_gram_length = {shortest}, max_gram_length = 3,
            max_skip_count = {skips}, ngram_counts = [0, 2, 8], ngram_indexes = [5, 0, 1, 3, 2, 4],
            pool_strings = ["a", "b", "a", "b", "b", "a", "c", "c", "a", "b", "c"],
            weights = [0.5, 2.0, 3.0, 4.0, 5.0, 6.0]>(x) }}"""
    check(text, x=np.random.default_rng(0).choice(words("a", "b", "c", "d"), (5, 30)))


@pytest.mark.parametrize(
    ("counts", "indexes", "message"),
    [
        ("[0, 2]", "[0, 1, 2]", "whole 2-grams"),
        ("[0, 9]", "[0]", "whole"),
        ("[0]", "[0]", "column"),
    ],
)
def test_tf_idf_with_a_bad_pool(counts, indexes, message):
    text = f"""g (int64[C] x) => (float[K] y) {{
        y = TfIdfVectorizer<mode = "TF", min_gram_length = 1, max_gram_length = 2,
            max_skip_count = 0, ngram_counts = {counts}, ngram_indexes = {indexes},
            pool_int64s = [1, 2, 3]>(x) }}"""
    with pytest.raises(weft.BadModelError, match=message):
        run(model_of(text), x=[1, 2])


@pytest.mark.parametrize(
    ("node", "x", "result"),
    [
        ('LabelEncoder<keys_int64s = [3, -1], values_strings = ["c", "m"]>', [3, 0, -1], "string"),
        ('LabelEncoder<keys_strings = ["a", ""], values_floats = [1.5, 2.0]>', WORDS[0], "float"),
        (
            "LabelEncoder<keys_floats = [nan, 0.0], values_int64s = [1, 2], default_int64 = 9>",
            np.float32([-np.nan, -0.0, 1]),
            "int64",
        ),
        ('CategoryMapper<cats_strings = ["a", "b"], cats_int64s = [7, 8]>', WORDS[2], "int64"),
        ('CategoryMapper<cats_strings = ["a", "b"], cats_int64s = [7, 8]>', [8, 1], "string"),
        ("Binarizer<threshold = 0.5>", np.float32([0.5, 0.6, -1]), "float"),
    ],
)
def test_labels(node, x, result):
    x = np.asarray(x)
    element = {"O": "string", "i": "int64", "f": "float"}[x.dtype.kind]
    check(f"g ({element}[N] x) => ({result}[N] y) {{ y = ai.onnx.ml.{node}(x) }}", x=x)


def text_classifier():
    text = """g (string[N] x) => (float[N,8] scores, string[N,1] label) {
        tokens, n = StringSplit(x)
        counts = TfIdfVectorizer<mode = "TF", min_gram_length = 1, max_gram_length = 1,
            max_skip_count = 0, ngram_counts = [0], ngram_indexes = [0, 1, 2],
            pool_strings = ["a", "b", "c"]>(tokens)
        scores = MatMul(counts, w)
        best = ArgMax<axis = 1>(scores)
        label = Gather(labels, best) }"""
    return model_of(text, {"w": random(3, 8), "labels": words(*"ABCDEFG", "H\0")})


def test_a_text_model_is_quantized_compared_and_saved(tmp_path):
    x = words("a a b", "c", "b d c c", "a")
    quantized = weft.quantize(text_classifier(), iter([x]))
    assert quantized.operator_count("QuantizeLinear") > 0
    weft.compare(text_classifier(), quantized, [x])
    quantized.save(tmp_path / "saved.onnx")
    saved = onnx.load(tmp_path / "saved.onnx")
    assert [t.string_data[-1] for t in saved.graph.initializer if t.string_data] == [b"H\0"]
    assert_close(run_reference(saved, {"x": x}), run(text_classifier(), x=x), tolerance=0.05)
