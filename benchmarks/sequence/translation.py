"""Seq2Seq from English to German, and its encoder as CoVe."""

import pandas as pd
import sacrebleu
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from benchmarks.data.files import get_data_path
from benchmarks.data.texts import load_labeled_texts
from benchmarks.harness import Metrics, Suite, format_table, measure_cpu_time
from skdigest import Seq2Seq, SequenceEncoder
from skdigest.sequence import tree_words
from skdigest.sequence._decoding.trees import WORD, linearize_tree


def probe_encoder(encoder: SequenceEncoder) -> Metrics:
    """Fit logistic regression on the frozen vectors of sentences, and of words."""
    texts, sentiment = load_labeled_texts("sst2")
    trees = pd.read_parquet(get_data_path("other/gum_treebank.parquet"))["tree"].sample(
        400, random_state=0
    )
    steps = encoder.transform_steps([tree_words(tree) for tree in trees])
    tags = [s for tree in trees for s in linearize_tree(tree)[0] if s[0] == WORD]
    tasks = {
        "SST-2": (encoder.transform(texts), sentiment),
        "Parts of speech": ([word for words in steps for word in words], tags),
    }
    accuracies = {}
    for name, (X, y) in tasks.items():
        X, X_test, y, y_test = train_test_split(
            StandardScaler().fit_transform(X), y, test_size=0.25, shuffle=False
        )
        accuracies[name] = 100 * LogisticRegression(C=0.03, max_iter=500).fit(
            X, y
        ).score(X_test, y_test)
    return accuracies


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Train with the defaults, translate the test set, and probe the encoder."""
    pairs = pd.read_parquet(get_data_path(f"other/{dataset}.parquet"))
    metrics = {}
    train, test = (pairs[pairs["split"] == part] for part in ("train", "test"))
    with measure_cpu_time(metrics, "Fit, CPU s"):
        model = Seq2Seq(device="cpu", random_state=seed).fit(train["en"], train["de"])
    for beam in (1, 5):
        with measure_cpu_time(metrics, f"Beam {beam}, CPU s"):
            translations = model.set_params(beam_size=beam).predict(test["en"]).tolist()
        references = [test["de"].tolist()]
        metrics[f"Beam {beam}, BLEU"] = sacrebleu.corpus_bleu(
            translations, references, tokenize="none", force=True
        ).score
    control = SequenceEncoder(
        hidden_size=256, max_words=8000, max_iter=0, random_state=seed
    )
    for name, encoder in {"CoVe": SequenceEncoder(model), "Random": control}.items():
        metrics |= {
            f"{name}/{task}": accuracy
            for task, accuracy in probe_encoder(encoder.fit(train["en"])).items()
        }
    return metrics


def format_report(results: pd.DataFrame) -> str:
    """Tabulate the translator, and then the probes."""
    probed = results.filter(like="/").iloc[0]
    probed.index = probed.index.str.split("/", expand=True)
    translation = results.set_index("method").filter(like=", ")
    return (
        format_table(translation, "Multi30k")
        + "\n"
        + format_table(probed.unstack(), "Accuracy, %")
    )


SUITE = Suite(
    "sequence_translation",
    ("Seq2Seq",),
    ("multi30k_en_de",),
    run_trial,
    format_report,
    n_seeds=1,
)
