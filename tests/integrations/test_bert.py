"""BertFeatures, on a real BERT and on tiny models of other kinds."""

import copy
import doctest
import pickle

import pytest
import torch

import fastcal

transformers = pytest.importorskip("transformers", reason="the extra 'text' is not installed")
from fastcal.text import BertFeatures  # noqa: E402

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "good", "bad", "film"]
TEXTS = ["a good film", "bad"]


def save_model(folder, kind="bert", dtype=torch.float32, **tokenizer_options):
    config = transformers.AutoConfig.for_model(
        kind,
        vocab_size=len(WORDS),
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=8,
        max_position_embeddings=16,
        pad_token_id=0,
    )
    transformers.AutoModel.from_config(config).to(dtype).save_pretrained(folder)
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    transformers.BertTokenizer(vocabulary, **tokenizer_options).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("bert"))


def test_features_are_the_projected_class_vector(small_bert):
    backbone = BertFeatures(small_bert, 16).eval()
    encoder = transformers.AutoModel.from_pretrained(small_bert)
    features = backbone(backbone.collate(TEXTS))
    for text, row in zip(TEXTS, features, strict=True):
        tokens = backbone.tokenizer(text, return_tensors="pt")
        assert backbone.tokenizer.decode(tokens["input_ids"][0, 0]) == "[CLS]"
        vector = encoder(**tokens).last_hidden_state[0, 0]
        torch.testing.assert_close(row, backbone.projection(vector).relu())


@pytest.mark.parametrize("kind", ["bert", "distilbert", "roberta", "electra", "albert"])
def test_every_trainable_weight_gets_a_gradient(tmp_path, kind):
    backbone = BertFeatures(save_model(tmp_path, kind, torch.float16), 8)
    assert all(module.training for module in backbone.modules())
    assert {parameter.dtype for parameter in backbone.parameters()} == {torch.float32}
    model = fastcal.nn.Classifier(backbone, fastcal.nn.AnchoredHead(8, 2))
    model(*backbone.collate([(TEXTS[0], 1), (TEXTS[1], 0)])).backward()
    assert all((p.grad is not None) == p.requires_grad for p in model.parameters())
    assert backbone.encoder.get_input_embeddings().weight.grad is not None


def test_a_frozen_encoder_has_no_dropout(folder):
    backbone = BertFeatures(folder, freeze=True).train()
    trained = [name for name, p in backbone.named_parameters() if p.requires_grad]
    assert trained == ["projection.weight", "projection.bias"]
    tokens = backbone.collate(TEXTS)
    assert torch.equal(backbone(tokens), backbone(tokens))


def test_padding_on_the_left_gives_the_same_features(folder):
    backbone = BertFeatures(folder).eval()
    tokens = backbone.tokenizer(TEXTS, padding=True, padding_side="left", return_tensors="pt")
    unpadded = [backbone(backbone.collate([text]))[0] for text in TEXTS]
    torch.testing.assert_close(backbone(tokens), torch.stack(unpadded))


@pytest.mark.parametrize(("freeze", "rate"), [(False, 2e-5), (True, 1e-3)])
def test_default_learning_rate_spares_a_pretrained_encoder(folder, freeze, rate):
    backbone = copy.deepcopy(BertFeatures(folder, 8, freeze=freeze))
    backbone.encoder.adapter = torch.nn.Linear(1, 1)
    model = fastcal.nn.Classifier(backbone, fastcal.nn.DistributionHead(8, 2))
    trainer = fastcal.Trainer(model, max_epochs=1).fit([backbone.collate([(TEXTS[0], 1)])])
    assert trainer.history[0]["learning_rate"] == rate


def test_collate_cuts_long_texts_and_pads_on_the_right(tmp_path):
    save_model(tmp_path, padding_side="left")
    for max_length, expected in ((5, 5), (128, 16)):
        backbone = BertFeatures(tmp_path, max_length=max_length)
        collate = pickle.loads(pickle.dumps(backbone.collate))  # as a loader's workers get it
        tokens = collate(["good " * 200, ""])
        assert tokens["input_ids"].shape == (2, expected)
        assert tokens["input_ids"][:, 0].tolist() == [WORDS.index("[CLS]")] * 2
        assert backbone(tokens).isfinite().all()


@pytest.mark.parametrize(
    ("rows", "error", "message"),
    [
        ("a film", TypeError, "got one str"),
        ([], ValueError, "at least one text"),
        (["good", float("nan")], TypeError, "got nan in row 1"),
        ([("good", 1), (None, 0)], TypeError, r"got \(None, 0\) in row 1"),
        ([("good", 1), "bad"], TypeError, "got 'bad' in row 1"),
        ([("good", "positive")], TypeError, "labels must be class indices"),
    ],
)
def test_bad_rows(folder, rows, error, message):
    with pytest.raises(error, match=message):
        BertFeatures(folder).collate(rows)


def test_texts_that_were_not_collated(folder):
    with pytest.raises(TypeError, match=r"collate_fn=backbone\.collate"):
        BertFeatures(folder)(TEXTS)


def test_models_without_a_class_vector_are_refused(tmp_path):
    transformers.T5Config().save_pretrained(tmp_path / "t5")
    with pytest.raises(ValueError, match="has a decoder"):
        BertFeatures(tmp_path / "t5")
    transformers.GPT2Config().save_pretrained(tmp_path / "gpt2")
    transformers.GPT2Tokenizer({"a": 0}, []).save_pretrained(tmp_path / "gpt2")
    with pytest.raises(ValueError, match="no class token"):
        BertFeatures(tmp_path / "gpt2")


def test_a_folder_without_its_tokenizer_is_refused(tmp_path):
    transformers.BertConfig().save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="has no vocabulary"):
        BertFeatures(tmp_path)


@pytest.mark.parametrize(
    "options", [{"name": None}, {"out_features": 0}, {"max_length": 2}, {"freeze": "no"}]
)
def test_bad_options(folder, options):
    with pytest.raises((TypeError, ValueError), match=f"^{next(iter(options))} must be"):
        BertFeatures(**{"name": folder} | options)


@pytest.mark.usefixtures("small_bert")
def test_docstring():
    test = doctest.DocTestParser().get_doctest(
        BertFeatures.__doc__, {"fastcal": fastcal}, "BertFeatures", None, 0
    )
    assert doctest.DocTestRunner().run(test) == (0, 2)


@pytest.mark.usefixtures("small_bert")
def test_the_manual(manual_code):
    names = {}
    exec(manual_code("Text"), names)
    assert names["probs"].shape == (2, 2)
