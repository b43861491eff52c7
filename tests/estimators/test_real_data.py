"""The examples' readers and estimators, on real data."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import dagmm
from examples import chunking, classification, protein, tagging


def test_the_default_tagger_reaches_95_percent(real_data):
    train, dev = (tagging.read(real_data / f"ud_english_ewt/{p}.csv.gz") for p in ("train", "dev"))
    assert dagmm.Tagger().fit(*train).score(*dev) > 0.955


def test_chunks_are_scored_whole():
    truth = [["B-NP", "I-NP", "B-NP", "O"], ["B-VP"]]
    guesses = [["I-NP", "I-NP", "B-NP", "I-NP"], ["B-NP"]]
    assert chunking.f1(truth, guesses) == pytest.approx(1 / 3)


def test_noun_phrases_are_learnt_from_a_column_file(real_data, tmp_path):
    script = Path(chunking.__file__).with_name("noun_phrases.py")
    command = [
        sys.executable,
        "-Xutf8",
        script,
        real_data / "ud_english_ewt/en_ewt-ud-dev.conllu.gz",
    ]
    (tmp_path / "phrases").write_bytes(subprocess.check_output(command))
    sentences, tags = chunking.read(tmp_path / "phrases")
    assert sentences[0][1] == {"word": "the", "pos": "DT"}
    assert tags[0] == ["O", "B-NP", "I-NP", "O", "B-NP", "I-NP", "O"]
    tagger = dagmm.Tagger().fit(sentences[::2], tags[::2])
    assert chunking.f1(tags[1::2], tagger.predict(sentences[1::2])) > 0.93


@pytest.mark.parametrize(("name", "least"), [("japanese_vowels", 0.975), ("auslan", 0.85)])
def test_the_gaussian_classifier_reaches_its_targets(real_data, name, least):
    train, test = (classification.read(real_data / name / f"{p}.csv.gz") for p in ("train", "test"))
    assert classification.gaussian().fit(*train).score(*test) >= least


def test_reversing_the_hmmsdo_keeps_its_answers_on_proteins(real_data, capsys):
    protein.main(real_data)
    printed = capsys.readouterr().out
    assert [45 < float(x) < 50 for x in re.findall(r"([\d.]+)% right", printed)] == [True, True]
    before, after = map(float, re.findall(r"-\d+\.\d+", printed))
    assert after == pytest.approx(before, rel=1e-10)
    assert "differ at 0 of" in printed
