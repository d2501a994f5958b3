import pytest

from zoo.families.labels import read_token_tags


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (
            ["O", "S-ORG", "E_ORG", "I-date of birth", "ORG", "NOUN"],
            ["O", "B-ORG", "I-ORG", "I-DATE OF BIRTH", "I-ORG", "I-NOUN"],
        ),
        (["NOUN", "VERB"], ["B-NOUN", "B-VERB"]),
    ],
    ids=["entities", "parts of speech"],
)
def test_read_token_tags_converts_any_scheme_to_bio(labels, expected):
    id2label = {str(index): label for index, label in enumerate(labels)}
    assert read_token_tags({"architectures": ["BertForTokenClassification"], "id2label": id2label}) == expected
