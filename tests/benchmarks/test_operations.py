"""The count of operations, against the products that JAX really traces; and mixed precision."""

import jax
import numpy as np
import pytest

from benchmarks import generated, gpus, operations
from benchmarks.models import prepared
from gebc_jax import Captions
from whenwhat_core.devices.compilation import compiled
from whenwhat_core.devices.mesh import Replicas
from whenwhat_core.training.random import random_key
from whenwhat_core.training.step import Trainer

SMALL = {"model__width": 48, "model__heads": 2, "train__precision": "bfloat16"}


@pytest.fixture(
    scope="module",
    params=["activitynet", "activitynet:paper", "kinetics_gebc", "kinetics_gebc:paper"],
)
def model(request, tmp_path_factory):
    """A experiment, the shapes of its weights, and a batch of one example with no padding."""
    folder = tmp_path_factory.mktemp("data")
    if request.param.startswith("kinetics"):
        data = generated.captioning(folder, train=3, val=1)
        settings = {}
    else:
        kind = generated.GroundingSet((9,) * 8, (2,) * 8, (8,) * 8, step=0, width=8, rows=32)
        data, settings = generated.grounding(folder, kind, train=2, val=1), {"pack__sentences": 4}
    experiment, splits, *_ = prepared(request.param, data, folder, **SMALL, **settings)
    batch = splits["train"].load(splits["train"].arrange(None)[0][:1], slice(1))
    if request.param.startswith("kinetics"):
        batch = jax.tree.map(np.ones_like, batch)._replace(
            captions=Captions.pack(np.ones((1, batch.windows.fields.shape[1], 8), np.int32))
        )
    example = jax.tree.map(lambda x: x[0], batch)
    return (
        experiment,
        jax.eval_shape(
            experiment.task.init, random_key(0), example, experiment.pretrained(splits["train"])
        ),
        batch,
        example,
    )


def test_the_needed_operations_are_most_of_those_computed_and_never_more(model):
    experiment, shapes, _, example = model

    def loss(params):
        return experiment.task.loss(params, example, random_key(0)).sums["loss"]

    computed = operations.traced(jax.make_jaxpr(jax.grad(loss))(shapes).jaxpr)
    assert (
        0.9 < getattr(operations, experiment.task_name)(experiment, [example], True) / computed <= 1
    )


def test_kernels_are_counted_outside_fusions_and_inside_loops():
    hlo = """
%fused (p: f32[2]) -> f32[2] {
  %p = f32[2]{0} parameter(0)
  ROOT %n = f32[2]{0} negate(%p)
}

%body (p: f32[2]) -> f32[2] {
  %p = f32[2]{0} parameter(0)
  %f = f32[2]{0} fusion(%p), kind=kLoop, calls=%fused
  %s = ((f32[2,3]{1,0}), f32[2,3]{1,0}) all-reduce-start(%f), to_apply=%fused
  ROOT %d = f32[2,3]{1,0} all-reduce-done(%s)
}

ENTRY %main (p: f32[2]) -> f32[2] {
  %p = f32[2]{0} parameter(0)
  %c = (f32[2]{0}, s8[4]{0}) custom-call(%p), custom_call_target="__cublas$lt$matmul"
  ROOT %w = f32[2]{0} while(%c), body=%body
}
"""
    assert (gpus.kernels(hlo), gpus.all_reduced_bytes(hlo)) == (3, 24)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_mixed_precision_lowers_for_accelerators_with_no_float32_product(
    model, platform, monkeypatch
):
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")  # a CPU takes no GPU options
    experiment, shapes, batch, _ = model
    params = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    config, replicas = experiment.config.train, Replicas(devices=jax.devices()[:1])
    trainer, task = Trainer(experiment.task, config, 0, 10, params), experiment.task
    programs = [
        replicas.map_step(trainer.step).trace(trainer.init(), replicas.put(batch)),
        compiled(lambda weights: task.predict([task], [weights], batch)).trace(params),
    ]
    for program in programs:
        text = program.lower(lowering_platforms=(platform,)).as_text()
        assert "optimization_barrier" not in text  # one of the speed-ups for a CPU
        assert "dot_general" in text and not gpus.float32_products(text)
