"""The commonest words in a folder of books.

python words.py         # on this machine's cores
python words.py 9123    # on TaskVine workers that connect to this port
"""

import json
import re
import sys
from collections import Counter
from pathlib import Path

from vinecache.pipeline import MissingData, Pipeline

pipeline = Pipeline("words", root=Path(__file__).parent)
pipeline.source("books", "books")


@pipeline.function(each={"text": "books"}, config={"min_len": 3})
def count(text, min_len):
    words = re.findall(r"\w+", text.read_text().lower())
    if not words:
        raise MissingData("the book has no words")
    return Counter(word for word in words if len(word) >= min_len)


@pipeline.function(all={"counts": "count"}, config={"top": 2})
def commonest(counts, top):
    total = Counter()
    for path in sorted(counts.iterdir()):
        total.update(json.loads(path.read_text()))
    return "".join(f"{times} {word}\n" for word, times in total.most_common(top))


if __name__ == "__main__":
    report = pipeline.run(port=int(sys.argv[1]) if sys.argv[1:] else None)
    for step, counts in report.steps.items():
        print(step, counts)
    for failure in report.failures:
        print(*failure, file=sys.stderr)
    sys.exit(0 if report.ok else 1)
