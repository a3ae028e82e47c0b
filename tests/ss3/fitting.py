from lowtide.ss3 import Model


def train(documents, hyperparameters=None, *, ngrams=1, **options):
    """Fit to (label, text) pairs, on words alone unless told otherwise."""
    labels, texts = zip(*documents, strict=True)
    return Model.fit(texts, labels, hyperparameters, ngrams=ngrams, **options)
