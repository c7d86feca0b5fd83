from pathlib import Path

Path("reviews.csv").write_text("review,verdict\nA real gem,good\nDull,bad\nA mess,good\nA gem,good\nDull,bad\n")
