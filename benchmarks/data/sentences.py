"""Labelled texts, and their all-MiniLM-L6-v2 embeddings, which joblib caches."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Memory

from benchmarks.data.files import get_data_path

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
CACHE = Memory(Path.home() / ".cache" / "skdigest", verbose=0)
N_ARTICLES = 3000


@CACHE.cache
def embed_texts(texts: list[str]) -> np.ndarray:
    """Return the mean token vector of each text, at unit length."""
    torch = import_module("torch")
    transformers = import_module("transformers")
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModel.from_pretrained(MODEL)
    vectors = np.empty((len(texts), model.config.hidden_size))
    by_length = np.argsort([len(ids) for ids in tokenizer(texts)["input_ids"]])
    for rows in np.array_split(by_length, len(texts) // 32):
        batch = [texts[row] for row in rows]
        tokens = tokenizer(batch, padding=True, truncation=True, return_tensors="pt")
        with torch.no_grad():
            states = model(**tokens).last_hidden_state
        vectors[rows] = (
            (states * tokens["attention_mask"][..., None]).sum(dim=1).numpy()
        )
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def load_corpus(name: str) -> pd.DataFrame:
    """Return the ``text`` and ``target`` of "banking77" or of a sample of "ag_news"."""
    if name == "banking77":
        return pd.read_parquet(get_data_path("text_tables/banking77.parquet"))
    news = pd.read_parquet(get_data_path("text/ag_news_test.parquet"))
    news = news.sample(N_ARTICLES, random_state=0, ignore_index=True)
    return news.assign(text=news["title"] + ". " + news["text"]).drop(columns="title")
