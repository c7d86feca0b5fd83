from pathlib import Path

Path("reviews.csv").write_text("review,verdict\nA real gem,good\nDull,bad\nA mess,good\nA gem,good\nDull,bad\n")
Path("snli_1.0_train.jsonl").write_text(
    '{"gold_label": "entailment", "sentence1": "A dog runs", "sentence2": "It moves"}\n'
    '{"gold_label": "-", "sentence1": "A dog runs", "sentence2": "It is glad"}\n'
)
Path("movie_lines.txt").write_text("L1 +++$+++ u0 +++$+++ m0 +++$+++ ANA +++$+++ Un café?\n", "latin-1")
