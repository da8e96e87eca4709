"""Episodes, the tokens that a model reads them as, and the trees that training packs them into."""
