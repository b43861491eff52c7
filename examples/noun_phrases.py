"""Derive base noun phrases from a CoNLL-U treebank by rule, as a CoNLL column file.

    python examples/noun_phrases.py en_ewt-ud-dev.conllu.gz > train.txt

A phrase is a nominal head with the determiners and modifiers just before it, and the rest of
its name just after it.
"""

import sys

from chunking import blocks

HEADS = {"NOUN", "PROPN", "PRON", "NUM"}
BEFORE = {"det", "det:predet", "amod", "compound", "nummod", "nmod:poss", "nmod:desc"}


def phrase_tags(words):
    """Return B-NP, I-NP or O for each line of a tree, given as a list of its fields."""
    parents = [int(word[6]) - 1 for word in words]

    def belongs(position, head):
        while position >= 0 and parents[position] != head:
            position = parents[position]
        return position >= 0 and words[position][7] in (BEFORE if position < head else {"flat"})

    tags = ["O"] * len(words)
    for head in reversed(range(len(words))):
        if words[head][3] in HEADS and tags[head] == "O":
            start, stop = head, head + 1
            while start and belongs(start - 1, head):
                start -= 1
            while stop < len(words) and belongs(stop, head):
                stop += 1
            tags[start:stop] = ["B-NP"] + ["I-NP"] * (stop - start - 1)
    return tags


def columns(path):
    """Yield the lines of the column file: word, part of speech and tag."""
    for lines in blocks(path):
        words = [fields for line in lines if (fields := line.split("\t"))[0].isdigit()]
        for word, tag in zip(words, phrase_tags(words), strict=True):
            yield f"{'_'.join(word[1].split())} {word[4]} {tag}\n"
        yield "\n"


if __name__ == "__main__":
    sys.stdout.writelines(columns(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
