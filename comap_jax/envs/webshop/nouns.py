"""The nouns of product titles, by which the reward tells one type of product from another."""

from pathlib import Path
from typing import Any

from comap_jax.envs.webshop import files
from comap_jax.envs.webshop.products import Product
from comap_jax.errors import UserError, missing_extra

FILE = "title_nouns"


class Nouns:
    """Looks titles up in the data folder's file. spaCy is loaded only if that misses a product."""

    def __init__(self, folder: Path, asins: list[str], tagger: str) -> None:
        path = files.find(folder, FILE)
        self._known = files.read(path, dict[str, list[str]]) if path else {}
        if not all(asin in self._known for asin in asins):
            self._tag = load_tagger(tagger)

    def __call__(self, product: Product) -> list[str]:
        if product.asin not in self._known:
            tokens = self._tag(product.title)
            nouns = [token.text.lower() for token in tokens if token.pos_ in ("NOUN", "PROPN")]
            self._known[product.asin] = nouns
        return self._known[product.asin]


def load_tagger(name: str) -> Any:
    try:
        import spacy
    except ImportError as error:
        feature = f"Without a {FILE}.json for every product, WebShop's reward"
        raise missing_extra(feature, "webshop-tagger") from error
    try:
        return spacy.load(name, exclude=["parser", "ner", "lemmatizer"])
    except OSError as error:
        raise UserError(
            f"WebShop's reward needs the tagger {name!r}. Run: python -m spacy download {name}"
        ) from error
