"""Learn to chunk from CoNLL column files, such as those of CoNLL-2000.

    python examples/chunking.py TRAIN TEST

A line holds a word, any other columns, and last a tag such as B-NP, I-NP or O. A blank line ends
a sentence. noun_phrases.py makes such files from a treebank.
"""

import gzip
import sys
from itertools import groupby

import dagmm


def blocks(path):
    """Yield the lines of each sentence. The file may be compressed."""
    with (gzip.open if str(path).endswith(".gz") else open)(
        path, "rt", encoding="utf-8-sig"
    ) as file:
        for filled, lines in groupby(map(str.strip, file), bool):
            if filled:
                yield list(lines)


def read(path):
    """Return the sentences, each token a dict of columns, and their tags."""
    rows = [[line.split() for line in lines] for lines in blocks(path)]
    names = ["word", "pos", *range(2, len(rows[0][0]))]
    sentences = [[dict(zip(names, row[:-1], strict=False)) for row in found] for found in rows]
    return sentences, [[row[-1] for row in found] for found in rows]


def chunks(tagged):
    """Return the chunks as (sentence, start, stop, kind). An I- with no B- begins one too."""
    found = set()
    for number, tags in enumerate(tagged):
        start, kind = 0, ""
        for position, tag in enumerate([*tags, "O"]):
            if tag != f"I-{kind}":
                if kind:
                    found.add((number, start, position, kind))
                start, kind = position, tag[2:]
    return found


def f1(truth, guesses):
    """Return the harmonic mean of the precision and the recall of whole chunks."""
    true, guessed = chunks(truth), chunks(guesses)
    return 2 * len(true & guessed) / (len(true) + len(guessed))


def main(train, test):
    tagger = dagmm.Tagger().fit(*read(train))
    sentences, tags = read(test)
    print(f"Chunk F1: {f1(tags, tagger.predict(sentences)):.2%}")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 3 else sys.exit(__doc__)
