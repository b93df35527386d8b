import io
import json
import unicodedata

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import soundfile

from orchestrator.common.errors import DataError

from reading import read_batches

RAMP = np.arange(48000, dtype="f4") / 2**16  # Each sample tells its place.


def save_ramp(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, RAMP, 16000, "FLOAT")


def read_manifest(folder, /, *rows, **keys):
    (folder / "m.json").write_text("".join(json.dumps({"audio_filepath": "a.wav", **row}) + "\n" for row in rows))
    return read_batches(format="audio", file=folder / "m.json", column="audio_filepath", **keys)


@pytest.mark.parametrize(
    ("row", "start", "stop"),
    [
        ({"offset": 1, "duration": 0.5}, 16000, 24000),
        ({"offset": "0,5", "duration": None}, 8000, 48000),
        ({"offset": 2, "duration": 1.01}, 32000, 48000),
        ({"offset": None, "duration": 2.0}, 0, 32000),
        ({"duration": 2}, 0, 32000),
        ({"duration": 2.95}, 0, 47200),
        ({"duration": 3.0}, 0, 48000),
        ({"duration": 3000}, 0, 48000),
        ({"duration": "0:03"}, 0, 48000),
    ],
)
def test_a_manifest_picks_a_part_of_a_recording(tmp_path, row, start, stop):
    save_ramp(tmp_path / "a.wav")
    (batch,) = read_manifest(tmp_path, row)
    np.testing.assert_array_equal(batch.inputs["audio"], RAMP[None, start:stop])


@pytest.mark.parametrize(
    "row",
    [
        {"offset": 3},
        {"offset": 0, "duration": 1500},
        {"offset": -1},
        {"offset": "soon"},
        {"offset": "1,500"},
        {"offset": True},
    ],
)
def test_a_part_that_the_recording_lacks_is_refused_with_its_line(tmp_path, row):
    save_ramp(tmp_path / "a.wav")
    with pytest.raises(DataError, match=r"m\.json:2: .*`offset`"):
        read_manifest(tmp_path, {}, row)


def test_a_rounded_duration_cuts_nothing(tmp_path):
    soundfile.write(tmp_path / "a.wav", RAMP[:38500], 16000)
    batches = read_manifest(tmp_path, {"duration": 2}, {"duration": 2.4}, {"duration": 2.41})
    assert [batch.inputs["audio"].size for batch in batches] == [38500] * 3


def test_parts_of_one_recording_have_names_of_their_own(tmp_path):
    save_ramp(tmp_path / "a.wav")
    (batch,) = read_manifest(tmp_path, {"offset": 0}, {"offset": 1.5}, batch=2)
    assert batch.samples.names == ["a.wav", "a.wav from 1.5 s"]


def test_common_voice_as_it_unpacks(tmp_path):
    save_ramp(tmp_path / "clips/a.wav")
    sentences = ['"Stop, he said.', 'It was "fine"', '"Go," she said']
    (tmp_path / "test.tsv").write_text("path\tsentence\tage\n" + "".join(f"a.wav\t{x}\t\n" for x in sentences))
    (batch,) = read_batches(format="audio", file=tmp_path / "test.tsv", column="path", label="sentence", batch=3)
    assert batch.samples.labels.tolist() == sentences
    assert batch.samples.details[0] == {"file": str(tmp_path / "clips/a.wav")}


@pytest.mark.parametrize(("stored", "typed"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_paths_start_in_a_folder_and_match_whichever_way_they_are_spelt(tmp_path, stored, typed):
    save_ramp(file := tmp_path / unicodedata.normalize(stored, "wav/été/café.wav"))
    row = {"audio_filepath": unicodedata.normalize(typed, "été\\café.wav")}
    assert read_manifest(tmp_path, row, folder=tmp_path / "wav")[0].samples.details == [{"file": str(file)}]
    for wrong in (row, {"audio_filepath": "long " * 100}):
        with pytest.raises(DataError, match=r"m\.json:1: .*`folder`"):
            read_manifest(tmp_path, wrong)


def test_clips_inside_parquet(tmp_path):
    save_ramp(tmp_path / "beside.wav")
    soundfile.write(inside := io.BytesIO(), RAMP[:100], 16000, "FLOAT", format="WAV")

    def read(*cells):
        pyarrow.parquet.write_table(pyarrow.table({"audio": list(cells)}), tmp_path / "t.parquet")
        return read_batches(format="audio", file=tmp_path / "t.parquet", column="audio", batch=3)[0]

    sound = {"bytes": inside.getvalue(), "path": "gone.wav"}
    batch = read(sound, {**sound, "path": None}, {"bytes": None, "path": "beside.wav"})
    assert [clip.tolist() for clip in batch.inputs["audio"]] == [RAMP[:100].tolist()] * 2 + [RAMP.tolist()]
    assert batch.samples.names == ["gone.wav", "t.parquet, row 2", "beside.wav"]
    for cell, words in (None, "missing"), ({"bytes": None, "path": None}, "missing"), ({"bytes": b"x"}, "damaged"):
        with pytest.raises(DataError, match=f"row 2: .*{words}"):
            read(sound, cell)


def test_a_lone_duration_cuts_nothing_outside_a_manifest(tmp_path):
    save_ramp(tmp_path / "a.wav")
    (tmp_path / "a.csv").write_text("path,Duration\na.wav,0.05\n")
    (batch,) = read_batches(format="audio", file=tmp_path / "a.csv", column="path")
    np.testing.assert_array_equal(batch.inputs["audio"], RAMP[None])


def test_floats_that_were_never_scaled_are_refused(tmp_path):
    soundfile.write(tmp_path / "a.wav", RAMP * 2**15, 16000, "FLOAT")
    with pytest.raises(DataError, match="save it with floats on −1…1"):
        read_manifest(tmp_path, {})


def test_a_clip_that_would_fill_the_memory_is_refused_and_a_part_of_it_is_read(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(2_000_000), 100)
    with pytest.raises(DataError, match="it lasts 20,000 s, and a clip may have 268,435,456 samples"):
        read_manifest(tmp_path, {})
    assert read_manifest(tmp_path, {"offset": 5, "duration": 1})[0].inputs["audio"].shape == (1, 16000)
