"""Lightning jobs whose modules have no hook for the loader's sake."""

import importlib
import json
import pickle

import pytest
import torch

import graphfeed
import support

pytestmark = pytest.mark.filterwarnings("ignore")
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}


class Job:
    """`loader()` makes a training loader. `taken` has the epoch, the step and the plan of each batch trained on."""

    def __init__(self, package, folder, loader, val_loader=None, estimates=False, **options):
        self.lightning, self.folder, self.options = importlib.import_module(package), folder, options
        self.taken, self.checkpoints = [], []
        job = self

        class Module(self.lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.zeros(1))

            def setup(self, stage):
                assert not estimates or self.trainer.estimated_stepping_batches

            def train_dataloader(self):
                return loader(self.current_epoch)

            def training_step(self, batch):
                batches = batch if isinstance(batch, list) else [batch]
                job.taken.append((self.current_epoch, *((batch.step, batch.plan) for batch in batches)))
                return self.weight.sum()

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), lr=0.1)

        class Validating(Module):
            def val_dataloader(self):
                return val_loader()

            def validation_step(self, batch):
                self.log("step_of_seed", float(batch.step))

        self.module = Validating if val_loader else Module

    def trainer(self, *callbacks, **changes):
        has_checkpoint = any(isinstance(callback, self.lightning.callbacks.ModelCheckpoint) for callback in callbacks)
        options = QUIET | self.options | changes
        return self.lightning.Trainer(callbacks=list(callbacks), enable_checkpointing=has_checkpoint, **options)

    def fit(self, *callbacks, ckpt_path=None, **changes):
        self.taken = []
        self.trainer(*callbacks, **changes).fit(self.module(), ckpt_path=ckpt_path)
        return self.taken

    def saving(self, name, **when):
        return self.lightning.callbacks.ModelCheckpoint(self.folder, f"{name}-{{step}}", save_top_k=-1, **when)


@pytest.fixture
def job(daemon, tmp_path):
    def make(stream="mix", loader_options=None, validates=False, package="lightning.pytorch", **options):
        options.setdefault("loader", lambda _: daemon.loader(stream, **(loader_options or {})))
        val_loader = (lambda: daemon.loader("mix", split="val", mode="eval")) if validates else None
        return Job(package, tmp_path, val_loader=val_loader, **options)

    return make


def steps_of(taken):
    return [step for _, (step, _), *_ in taken]


def assert_every_checkpoint_resumes(job, steps, but=None):
    """Saves after every step and after every epoch, and resumes from each."""
    unbroken = job.fit(job.saving("batch", every_n_train_steps=1), job.saving("epoch"))
    assert steps_of(unbroken) == steps
    files = sorted(job.folder.glob("*.ckpt"))
    assert len(files) >= len(steps)
    files = [file for file in files if file.name != but]
    resumed = {file.name: job.fit(ckpt_path=file) for file in files}
    assert resumed == {file.name: unbroken[torch.load(file)["global_step"] :] for file in files}


EPOCHS = {"loader_options": {"steps_per_epoch": 3}}
CASES = {
    "epochs": EPOCHS | {"max_epochs": 2},
    "max_steps": EPOCHS | {"max_steps": 6},
    "reload": EPOCHS | {"max_epochs": 2, "reload_dataloaders_every_n_epochs": 1},
    "reload with max_steps": EPOCHS | {"max_steps": 6, "reload_dataloaders_every_n_epochs": 1},
    "limit": {"max_epochs": 2, "limit_train_batches": 3},
    "limit with max_steps": {"max_steps": 6, "limit_train_batches": 3},
    "limit within an epoch": {"loader_options": {"steps_per_epoch": 4}, "max_epochs": 2, "limit_train_batches": 3},
    "endless": {"max_steps": 6},
    "endless and estimated": {"max_steps": 6, "max_epochs": 1, "estimates": True},
    "estimated": EPOCHS | {"max_epochs": 2, "estimates": True},
    "on a device": {"loader_options": {"device": "cpu"}, "max_steps": 6},
}


@pytest.mark.parametrize("validates", [False, True], ids=["", "validating"])
@pytest.mark.parametrize("case", CASES)
def test_a_resume_gives_an_unbroken_runs_batches(job, case, validates):
    assert_every_checkpoint_resumes(job(validates=validates, **CASES[case]), list(range(6)))


@pytest.mark.parametrize("case", ["epochs", "reload", "limit", "endless"])
def test_so_does_one_of_pytorch_lightning(job, case):
    assert_every_checkpoint_resumes(job(package="pytorch_lightning", **CASES[case]), list(range(6)))


def test_checkpoints_from_the_end_of_validations_resume(job):
    assert_every_checkpoint_resumes(job(validates=True, val_check_interval=1, **CASES["epochs"]), list(range(6)))


def test_training_on_whole_passes_resumes(job):
    passes = job(loader_options={"mode": "eval", "split": "val"}, max_epochs=2)
    assert_every_checkpoint_resumes(passes, [0, 1, 2, 3] * 2)


@pytest.mark.parametrize("case", ["epochs", "reload", "limit", "endless", "on a device"])
def test_a_steered_job_resumes(job, case):
    steered = job(**CASES[case])

    class Steering(steered.module):
        def train_dataloader(self):
            self.loader = super().train_dataloader()
            if self.trainer.global_step == 0:
                self.loader.set_weights({"b": 1})
            return self.loader

        def on_train_epoch_start(self):
            if self.trainer.global_step == 3 * self.current_epoch > 0:
                self.loader.set_weights({"a": 1})

        def training_step(self, batch):
            if batch.step in (0, 1, 4):
                self.loader.set_weights({"a": 1, "b": 2 + batch.step}, delay=batch.step % 3)
            return super().training_step(batch)

    plain, steered.module = steered.fit(), Steering
    assert steered.fit()[-1] != plain[-1]
    # After a checkpoint of an epoch's last batch, Lightning leaves out the next epoch's `on_train_epoch_start`.
    assert_every_checkpoint_resumes(steered, list(range(6)), but="batch-step=3.ckpt")


def test_a_stream_that_runs_out_is_trained_on_once_and_then_says_so(job, serve, mix):
    mix({"a": 1}, max_passes=2)
    served = serve(mix.folder)
    limited = job(loader=lambda _: served.loader("mix"), max_epochs=1)
    assert_every_checkpoint_resumes(limited, list(range(5)))
    with pytest.raises(graphfeed.StreamError, match="has ended at step 5"):
        limited.fit(max_epochs=3)
    assert steps_of(limited.taken) == list(range(5))
    mix({"a": 1}, max_passes=3)
    assert steps_of(limited.fit(ckpt_path=limited.folder / "epoch-step=5.ckpt", max_epochs=2)) == [5, 6, 7]


def test_several_loaders_each_keep_their_place(job, daemon):
    def loaders(_):
        return [daemon.loader("mix", steps_per_epoch=3), daemon.loader("single", steps_per_epoch=3)]

    assert_every_checkpoint_resumes(job(loader=loaders, max_epochs=2), list(range(6)))


def test_a_reload_with_another_seed_starts_afresh(job, daemon):
    def loader(epoch):
        return daemon.loader("mix", steps_per_epoch=3, seed=epoch)

    assert_every_checkpoint_resumes(job(loader=loader, **CASES["reload"]), [0, 1, 2] * 2)


def test_a_reload_leaves_a_loader_where_the_module_put_it(job, daemon):
    def loader(epoch):
        made = daemon.loader("mix", steps_per_epoch=2)
        made.seek(10 * epoch)
        return made

    assert steps_of(job(loader=loader, **CASES["reload"]).fit()) == [0, 1, 10, 11]


@pytest.mark.parametrize("package", ["lightning.pytorch", "pytorch_lightning"])
@pytest.mark.parametrize(("case", "limit", "first"), [("epochs", "max_epochs", 1), ("endless", "max_steps", 3)])
def test_fit_validate_save_and_fit_again(job, tmp_path, package, case, limit, first):
    own = job(validates=True, package=package, **CASES[case])
    trainer, module = own.trainer(**{limit: first}), own.module()
    trainer.fit(module)
    (scores,) = trainer.validate(module, verbose=False)
    assert scores["step_of_seed"] == pytest.approx((16 * (0 + 1 + 2) + 12 * 3) / 60)
    trainer.save_checkpoint(tmp_path / "saved.ckpt")
    setattr(trainer.fit_loop if limit == "max_epochs" else trainer.fit_loop.epoch_loop, limit, 2 * first)
    trainer.fit(module)
    assert steps_of(own.taken) == list(range(6))
    assert steps_of(own.fit(ckpt_path=tmp_path / "saved.ckpt")) == [3, 4, 5]


def test_a_call_between_two_fits_skips_no_batch(job, daemon):
    with daemon.loader("mix") as loader, daemon.loader("mix") as plain:
        own = job(loader=lambda _: loader)
        trainer, module = own.trainer(max_steps=3), own.module()
        trainer.fit(module)
        loader.set_weights({"a": 1})
        trainer.fit_loop.epoch_loop.max_steps = 6
        trainer.fit(module)
        plain.set_weights({"a": 1}, delay=4)
        assert [taken[1] for taken in own.taken] == [(step, next(plain).plan) for step in range(6)]


@pytest.mark.parametrize("case", ["epochs", "endless"])
def test_a_batch_that_failed_is_trained_on_after_the_resume(job, tmp_path, case):
    own = job(**CASES[case])

    class Failing(own.lightning.Callback):
        def on_train_batch_start(self, trainer, module, batch, index):
            if batch.step == 4:
                raise MemoryError

    with pytest.raises(MemoryError):
        own.trainer(Failing(), own.lightning.callbacks.OnExceptionCheckpoint(tmp_path), own.saving("x")).fit(
            own.module()
        )
    assert steps_of(own.fit(ckpt_path=tmp_path / "on_exception.ckpt")) == [4, 5]


def test_a_checkpoint_from_before_the_callback_resumes(job, tmp_path):
    own = job(**CASES["epochs"])
    own.fit(own.saving("epoch"), max_epochs=1)
    (file,) = tmp_path.glob("*.ckpt")
    checkpoint = torch.load(file)
    del checkpoint["graphfeed_loaders"]
    torch.save(checkpoint, file)
    assert steps_of(own.fit(ckpt_path=file)) == [3, 4, 5]


def test_a_module_may_still_save_and_load_the_state_by_itself(job):
    own = job(**CASES["epochs"])

    class WithHooks(own.module):
        state = None

        def train_dataloader(self):
            loader = super().train_dataloader()
            if self.state:
                loader.load_state_dict(self.state)
            return loader

        def on_save_checkpoint(self, checkpoint):
            checkpoint["graphfeed"] = self.trainer.train_dataloader.state_dict()

        def on_load_checkpoint(self, checkpoint):
            self.state = checkpoint["graphfeed"]

    own.module = WithHooks
    assert_every_checkpoint_resumes(own, list(range(6)))


class Wrapper:
    def __init__(self, loader):
        self.loader = loader

    def __iter__(self):
        yield from self.loader


class SizedWrapper(Wrapper):
    def __len__(self):
        return len(self.loader)


@pytest.mark.parametrize("estimates", [False, True], ids=["", "estimated"])
@pytest.mark.parametrize("wrapper", [Wrapper, SizedWrapper])
def test_a_wrapped_loader_repeats_no_batch(job, daemon, tmp_path, wrapper, estimates):
    def wrapped(step=None):
        loader = daemon.loader("mix", steps_per_epoch=3)
        if step is not None:
            loader.seek(step)
        return wrapper(loader)

    own = job(loader=lambda _: wrapped(), estimates=estimates, max_epochs=2)
    assert steps_of(own.fit(own.saving("epoch"))) == list(range(6))
    saved = tmp_path / "epoch-step=3.ckpt"
    for options, steps in [({"ckpt_path": saved}, []), ({"reload_dataloaders_every_n_epochs": 1}, [0, 1, 2])]:
        with pytest.raises(graphfeed.RunError, match="inside another iterable"):
            own.fit(**options)
        assert steps_of(own.taken) == steps
    assert steps_of(job(loader=lambda _: wrapped(3), max_epochs=2).fit(ckpt_path=saved)) == [3, 4, 5]


def test_a_derived_loader_is_validated_whole_after_an_edit(serve, mix, tmp_path):
    mix({"a": 1})
    own_daemon = serve(mix.folder)
    training, seeds = own_daemon.loader("mix", steps_per_epoch=20), []
    validation = training.derive(split="val", mode="eval")
    own = Job("lightning.pytorch", tmp_path, lambda _: training, lambda: validation, max_epochs=2)

    class Editing(own.lightning.Callback):
        def on_validation_start(self, trainer, module):
            seeds.append(0)
            mix({"a": 1, "b": 1, "c": 1})
            own_daemon.command("reload")

        def on_validation_batch_start(self, trainer, module, batch, index):
            seeds[-1] += batch.num_seeds

    own.fit(Editing(), num_sanity_val_steps=0)
    assert seeds == [10, 10 + 15 + 20]


def test_a_hook_may_have_training_loaders_of_its_own(job, daemon):
    own = job(**CASES["reload"])

    class Probing(own.lightning.Callback):
        def on_train_epoch_start(self, trainer, module):
            with daemon.loader("mix") as probe:
                assert next(probe).step == 0

    assert steps_of(own.fit(Probing())) == list(range(6))


def test_trainers_that_share_a_list_of_callbacks_share_no_place(job):
    own = job(**CASES["reload"])
    callbacks = [own.lightning.Callback()]
    for _ in range(2):
        trainer = own.lightning.Trainer(callbacks=callbacks, enable_checkpointing=False, **QUIET, **own.options)
        trainer.fit(own.module())
    assert steps_of(own.taken) == list(range(6)) * 2
    # Strategies that spawn pickle them.
    assert list(map(type, pickle.loads(pickle.dumps(callbacks[1:])))) == list(map(type, callbacks[1:]))


def test_a_search_for_the_learning_rate_does_not_move_the_training(job, tmp_path):
    own = job(default_root_dir=tmp_path, **CASES["epochs"])
    trainer, module = own.trainer(), own.module()
    own.lightning.tuner.Tuner(trainer).lr_find(module, num_training=4, update_attr=False)
    own.taken.clear()
    trainer.fit(module)
    assert steps_of(own.taken) == list(range(6))


def test_epochs_past_the_streams_end_are_an_error(job):
    own = job("finite", {"steps_per_epoch": 5}, max_epochs=-1)
    with pytest.raises(graphfeed.StreamError, match="ended at step 12"):
        own.fit()
    assert steps_of(own.taken) == list(range(12))


OTHER_JOB = """
import importlib, json, sys
import torch

def fit(lightning):
    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(1))
        def training_step(self, batch):
            return self.weight.sum()
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    keys = []
    for has_callback in (True, False):
        trainer = lightning.Trainer(max_epochs=1, enable_checkpointing=False, **json.loads(sys.argv[1]))
        (callback,) = trainer.callbacks
        assert type(callback).__name__ == "GraphfeedCallback"
        trainer.callbacks = trainer.callbacks if has_callback else []
        trainer.fit(Module(), range(2))
        trainer.save_checkpoint("saved.ckpt")
        keys.append(repr(torch.load("saved.ckpt")))
    assert keys[0] == keys[1]

for package in ("lightning.pytorch", "pytorch_lightning"):
    fit(importlib.import_module(package))
print(json.dumps([name for name in sys.modules if name.startswith("graphfeed")]))
"""


def test_other_jobs_pay_nothing(tmp_path):
    imported = json.loads(support.run_python(OTHER_JOB, json.dumps(QUIET), cwd=tmp_path).stdout)
    light = ["_errors", "_frameworks", "_lightning", "_lightning_checks"]
    assert sorted(imported) == ["graphfeed", *(f"graphfeed.{name}" for name in light)]
    support.run_python("import sys, graphfeed._lightning; assert not {'numpy', 'pyarrow', 'torch'} & set(sys.modules)")
