"""What a source's name and its node numbers mean, while data changes under a run."""

import shutil
import warnings

import numpy as np
import pyarrow as pa
import pytest

import graphfeed
import mixes
import support
from mixes import runs_of, take_until_weights


class Lab:
    """A daemon on the stream `mix`, whose graphs a test may rewrite."""

    def __init__(self, serve, folder):
        self.folder = folder
        for name in "ab":
            self.graph(name)
        self.save({"a": "a", "b": "b"})
        self.daemon = serve(folder)

    def graph(self, path, prefix="n", width=2, offset=0, val_from=30):
        """Each node's first feature is `offset` plus the number in its id."""
        ids = [f"{prefix}{number:02}" for number in range(40)]
        feat = np.arange(40, dtype=np.float32)[:, None] + np.full(width, offset, np.float32)
        split = ["train"] * val_from + ["val"] * (40 - val_from)
        label = [1] * 39 + [6]
        support.write_table(self.folder / path / "nodes.parquet", id=ids, feat=feat, label=label, split=split)
        support.write_table(self.folder / path / "edges.parquet", src=ids, dst=ids[1:] + ids[:1])

    def save(self, paths, **keys):
        mix = {"sources": list(paths.values()), "names": list(paths), "names_weights": dict.fromkeys(paths, 1)}
        support.write_stream(self.folder / "mix.yaml", **mix | {"global_batch_size": 6, "fanouts": [2]} | keys)

    def edit(self, paths, **keys):
        """Gives why the first run has not taken it."""
        self.save(paths, **keys)
        self.daemon.command("reload", check=False)
        return runs_of(self.daemon)[0]["edit"]

    def loader(self, **options):
        return self.daemon.loader("mix", **options)


@pytest.fixture
def lab(serve, tmp_path):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "graphfeed: the edit of")
        yield Lab(serve, tmp_path)


def offsets(batch, source):
    """What the source's features say of the tables that they came from."""
    own = batch.node_source == batch.sources.index(source)
    return set((batch.nodes["feat"][own, 0] - batch.node_ids[own]).tolist())


def test_info_tells_data_from_numbering_and_has_the_range_of_all_splits_labels(lab):
    lab.graph("features", offset=100)
    lab.graph("ids", prefix="m")
    lab.save({name: name for name in ("a", "b", "features", "ids")})
    with lab.loader() as loader:
        a, *others = loader.info["sources"].values()
    same = [(other["version"] == a["version"], other["numbering"] == a["numbering"]) for other in others]
    assert same == [(True, True), (False, True), (False, False)]
    assert a["label_range"] == [1, 6]


@pytest.mark.parametrize("level", ["sample", "batch"])
@pytest.mark.parametrize("is_removed_first", [False, True])
@pytest.mark.parametrize("change", [{"prefix": "m"}, {"width": 3}], ids=["ids", "width"])
def test_a_name_keeps_its_numbering_and_its_columns(lab, level, is_removed_first, change):
    lab.save({"a": "a", "b": "b"}, level=level)
    lab.graph("a2", **change)
    with lab.loader() as loader:
        next(loader)
        if is_removed_first:
            assert lab.edit({"b": "b"}, level=level) is None
            take_until_weights(loader, {"b": 1})
        assert "source `a`" in (reason := lab.edit({"a": "a2"}, level=level)) and "a new name" in reason
        if level == "batch" or "prefix" in change:
            assert lab.edit({"a2": "a2"}, level=level) is None
            take_until_weights(loader, {"a2": 1})


def test_so_does_one_that_was_removed_before_a_resume(lab):
    with lab.loader() as loader:
        next(loader)
        lab.edit({"b": "b"})
        state = take_until_weights(loader, {"b": 1}).state
    lab.graph("a", prefix="m")
    with lab.loader() as loader:
        loader.load_state_dict(state)
        next(loader)
        assert "other ids" in lab.edit({"a": "a", "b": "b"})


@pytest.mark.parametrize("restarts", [False, True])
def test_a_source_that_comes_back_goes_on_with_the_tables_that_it_had(lab, restarts):
    with lab.loader() as loader:
        next(loader)
        lab.edit({"b": "b"})
        state = take_until_weights(loader, {"b": 1}).state
        lab.graph("a", prefix="m", offset=100)
        if restarts:
            lab.daemon.restart()
            take_until_weights(loader, {"b": 1})
            loader.load_state_dict(loader.state_dict())
        assert lab.edit({"a": "a", "b": "b"}) is None
        batch = take_until_weights(loader, {"a": 1, "b": 1})
    assert offsets(batch, "a") == {0}
    assert mixes.positions(batch.state)["a"] == mixes.positions(state)["a"] + 3


def test_a_run_follows_its_graph_to_a_new_path(lab):
    with lab.loader() as loader, lab.loader() as twin:
        expected = [mixes.digest(next(twin)) for _ in range(40)]
        found = [mixes.digest(next(loader))]
        (lab.folder / "a").rename(lab.folder / "moved")
        assert lab.edit({"a": "moved", "b": "b"}) is None
        lab.daemon.kill()
        shutil.rmtree(lab.daemon.cache_dir)
        lab.daemon.start()
        assert found + [mixes.digest(next(loader)) for _ in range(39)] == expected


def test_graphs_that_all_ranks_have_passed_are_closed_until_one_goes_back(lab):
    def mapping_count():
        with open(f"/proc/{lab.daemon.process.pid}/maps") as mappings:
            return sum(str(lab.daemon.cache_dir) in line for line in mappings)

    with lab.loader() as loader:
        frames, first_count = [mixes.digest(next(loader))], mapping_count()
        for offset in range(1, 9):
            lab.graph(f"a{offset}", offset=offset)
            assert lab.edit({"a": f"a{offset}", "b": "b"}) is None
            while offsets(batch := next(loader), "a") != {offset}:
                frames.append(mixes.digest(batch))
            frames.append(mixes.digest(batch))
        # At first both sources had the same data, and so one graph.
        support.wait_until(lambda: mapping_count() <= 2 * first_count, "the old graphs to be closed")
        for _ in range(2):
            loader.seek(0)
            assert [mixes.digest(next(loader)) for _ in frames] == frames
            lab.daemon.restart()


def test_an_edit_writes_only_its_own_version(lab):
    def files():
        return {file: file.stat().st_ino for file in lab.daemon.state_dir.glob("versions/*/*")}

    with lab.loader() as loader:
        next(loader)
        for weight in range(2, 6):
            before = files()
            lab.edit({"a": "a", "b": "b"}, names_weights={"a": 1, "b": weight})
            take_until_weights(loader, {"a": 1, "b": weight})
            assert before.items() < files().items() and len(files()) == weight
        assert all("fanouts" not in record.read_text() for record in lab.daemon.state_dir.glob("runs/*"))
    support.wait_until(lambda: not files(), "the ended run's versions to be removed")


@pytest.mark.parametrize("device", [None, "cpu"])
def test_a_batch_gives_its_nodes_original_ids(lab, device):
    lab.graph("b", prefix="m")
    support.write_random_graph(lab.folder / "c", nodes=40, features=2)
    with lab.loader(device=device) as loader:
        batch = next(loader)
        lab.edit({"b": "b", "c": "c"})
        later = take_until_weights(loader, {"b": 1, "c": 1})
        for own, formats in [(batch, ["n{:02}", "m{:02}"]), (later, ["m{:02}", "{}"])]:
            nodes = zip(own.node_source.tolist(), own.node_ids.tolist(), strict=True)
            assert own.original_ids().to_pylist() == [formats[source].format(number) for source, number in nodes]
    assert len(batch.original_ids()) == len(batch.node_ids)
    with pytest.raises(graphfeed.Error, match="no loader"):
        graphfeed.Batch.decode(batch.frame).original_ids()


def test_so_does_each_of_its_types(daemon):
    with daemon.loader("typed") as loader:
        batch = next(loader)
        for name, nodes in batch.node_types.items():
            assert batch.original_ids(name) == pa.array(nodes.node_ids)
        with pytest.raises(ValueError, match="user"):
            batch.original_ids()


def test_ids_come_from_any_chunk_of_a_long_table():
    from graphfeed import _ids

    numbers = np.random.default_rng(0).integers(9, size=50)
    table = pa.chunked_array([[0, 10, 20], [], [30], [40, 50, 60, 70, 80]], pa.int64())
    assert _ids._take(table, numbers) == pa.array(numbers * 10)


@pytest.mark.parametrize(("change", "what"), [({"prefix": "m"}, "ids"), ({"val_from": 20}, "splits")])
def test_a_loader_is_refused_while_another_has_other_ids_or_splits_and_a_derived_one_has_the_same(lab, change, what):
    with lab.loader() as training:
        lab.graph("a", offset=100, **change)
        with pytest.raises(graphfeed.StreamError, match=f"other {what}.*derive"):
            lab.loader(split="val", mode="eval")
        lab.save({"a": "a", "b": "b"}, fanouts="broken")
        with training.derive(split="val", mode="eval") as validation:
            batches = list(validation)
        assert mixes.seeds_of(*batches) == [(name, number) for name in "ab" for number in range(30, 40)]
        assert offsets(batches[0], "a") == {0}
    lab.save({"a": "a", "b": "b"})
    with lab.loader() as later:
        assert offsets(next(later), "a") == {100}


def test_each_pass_of_a_derived_loader_has_its_parents_sources(lab):
    def sources_of(*batches):
        return sorted({source for source, _ in mixes.seeds_of(*batches)})

    lab.graph("c")
    ranks = mixes.ranks(lab.daemon, "mix", 2, "job", global_batch_size=4)
    ahead, behind = (rank.derive(split="val", mode="eval") for rank in ranks)
    unfinished = [next(behind)]
    lab.edit({"a": "a", "b": "b", "c": "c"})
    assert sources_of(*ahead) == ["a", "b"], "its parent has not come to the edit yet"
    for rank in ranks:
        take_until_weights(rank, {"a": 1, "b": 1, "c": 1})
    lab.daemon.restart()
    assert len(ahead) == 8 and sources_of(*(first_half := list(ahead))) == ["a", "b", "c"]
    unfinished += [next(behind) for _ in range(4)]
    assert sources_of(*unfinished) == ["a", "b"]
    assert mixes.seeds_of(*first_half, *behind) == [(name, number) for name in "abc" for number in range(30, 40)]
    mixes.close_all([*ranks, ahead, behind])


def test_a_private_daemon_derives_too(lab):
    with graphfeed.Loader.from_file(lab.folder / "mix.yaml", seed=5, steps_per_epoch=2) as training:
        validation = training.derive(split="val", mode="eval", device="cpu")
    with validation:
        assert validation.info["seed"] == 5 and sum(batch.num_seeds for batch in validation) == 20
    with pytest.raises(graphfeed.StreamError, match="closed"):
        training.derive()


def test_a_loader_that_does_not_follow_edits_takes_them_in_sync(lab):
    with lab.loader(follow_edits=False) as loader:
        assert not loader.sync()
        assert "follow_edits" in lab.edit({"b": "b"})
        lab.daemon.restart().command("reload", check=False)
        assert [next(loader).sources for _ in range(30)] == [["a", "b"]] * 30
        assert loader.sync() and next(loader).sources == ["b"] and not loader.sync()


def test_ranks_must_agree_on_following_edits(lab):
    place = {"world_size": 2, "run": "job"}
    with lab.loader(rank=0, **place), pytest.raises(graphfeed.RunError, match="follow_edits"):
        lab.loader(rank=1, follow_edits=False, **place)


def test_a_name_keeps_its_numbering_when_the_run_goes_back_to_before_it(lab):
    lab.graph("c")
    lab.graph("c2", prefix="m")
    with lab.loader() as loader:
        state = next(loader).state
        lab.edit({"a": "a", "c": "c"})
        take_until_weights(loader, {"a": 1, "c": 1})
        loader.load_state_dict(state)
        assert lab.edit({"a": "a"}) is None
        assert "other ids" in lab.edit({"a": "a", "c": "c2"})


def test_ranks_derive_one_version_though_an_edit_comes_between_them(lab):
    with lab.loader(rank=0, world_size=2, run="job") as first, first.derive(split="val", mode="eval") as early:
        lab.edit({"a": "a"})
        with lab.loader(rank=1, world_size=2, run="job") as second, second.derive(split="val", mode="eval") as late:
            assert [batch.plan for batch in early] == [batch.plan for batch in late]


@pytest.mark.filterwarnings("ignore:graphfeed. the daemon has no record")
def test_derived_loaders_outlast_a_lost_state_folder_a_removed_source_and_their_parents_successor(lab):
    with lab.loader(run="job") as training:
        next(training)
        lab.daemon.kill()
        shutil.rmtree(lab.daemon.state_dir)
        lab.daemon.start()
        validation = training.derive(split="val", mode="eval")
        wider, earlier = validation.derive(fanouts=[-1]), next(validation)
        lab.edit({"b": "b"})
        take_until_weights(training, {"b": 1})
        assert [next(iter(loader)).sources for loader in (wider, validation)] == [["b"]] * 2
        assert earlier.sources == ["a", "b"] and earlier.original_ids()[0].as_py() == "n30"
    with lab.loader(run="job") as successor, successor.derive(split="val", mode="eval") as other:
        assert len(other) == len(validation)
    mixes.close_all([validation, wider])


@pytest.mark.parametrize("kind", ["derived", "eval", "not following"])
def test_a_run_that_does_not_take_the_edit_of_a_path_still_finds_its_graph_there(lab, kind):
    options = {"split": "val", "mode": "eval"} if kind == "eval" else {"follow_edits": kind == "derived"}
    with lab.loader(**options) as opened, opened.derive(seed=3) if kind == "derived" else opened as loader:
        expected = [mixes.digest(next(loader)) for _ in range(3)]
        (lab.folder / "a").rename(lab.folder / "moved")
        lab.edit({"a": "moved", "b": "b"}, names_weights={"a": 1, "b": 2})
        lab.daemon.kill()
        shutil.rmtree(lab.daemon.cache_dir)
        lab.daemon.start()
        loader.seek(0)
        assert [mixes.digest(next(loader)) for _ in range(3)] == expected
