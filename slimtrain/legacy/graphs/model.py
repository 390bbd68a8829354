"""The Keras layer and the Keras model that run an old net's graphs."""

import functools
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import keras
import tensorflow as tf

from slimtrain import internals, layers, variables
from slimtrain.errors import UserError
from slimtrain.layers.regularizers import Penalty
from slimtrain.layers.scope import join
from slimtrain.legacy.graphs import norms
from slimtrain.legacy.graphs.blueprint import Blueprint, Mode
from slimtrain.legacy.graphs.computation import Computation, variables_of
from slimtrain.legacy.graphs.draws import Seed
from slimtrain.legacy.graphs.replay import Substitute, Value, read


class _Untracked:
    """Hides a layer's state from Keras, which would copy and track each dict."""

    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint = blueprint
        self.variables: dict[str, keras.Variable] = {}
        self.norms: dict[tuple[str, str], norms.GraphNorm] = {}


class _Constraint(keras.constraints.Constraint):
    def __init__(self, computation: Computation, result: tf.Tensor, name: str) -> None:
        self._computation, self._result, self._name = computation, result, name

    def __call__(self, value: Value) -> tf.Tensor:
        replay = self._computation.replay(variables={self._name: tf.convert_to_tensor(value)})
        return replay.tensors([self._result])[0]


@layers.serializable
class GraphLayer(layers.SteppedLayer):
    """Runs an old net's graph. Its variables have the graph's names, under `scope`.

    Attributes:
        head_weights: If its last output is what a plain last layer reads, the names of that
            layer's kernel and bias.
        node_names: What the net's code named the ops of its `logits` and its `probabilities`.
    """

    is_opaque = True
    head_weights: Sequence[str] = ()
    node_names: Mapping[str, str] = types.MappingProxyType({})

    def __init__(self, blueprint: Blueprint, scope: str = "", **kwargs: Any) -> None:
        super().__init__(scope, **{"name": "graph", **kwargs, "autocast": False})
        untracked = self._untracked = _Untracked(blueprint)
        sites = {site.names: site for site in blueprint.training.sites}
        statistics = {name for names in sites for name in names}
        for name, declared in blueprint.variables.items():
            untracked.variables[name] = self._add(
                name, declared.trainable and name not in statistics
            )
        untracked.norms = {
            names: norms.GraphNorm(site, untracked.variables) for names, site in sites.items()
        }
        self.norms = list(untracked.norms.values())
        self._add_regularizers(blueprint.training)
        for result in (computation := blueprint.training.computation).constraints:
            (name,) = variables_of([result])
            untracked.variables[name].constraint = _Constraint(computation, result, name)
        self.built = True

    @property
    def blueprint(self) -> Blueprint:
        return self._untracked.blueprint

    def variable(self, name: str) -> keras.Variable:
        return self._untracked.variables[name]

    def call(self, x: layers.Tensor, training: bool | None = False) -> Any:
        training = bool(training)
        mode = self.blueprint.mode(training, x.shape[0] if x.shape.rank else None)
        source, size = mode.computation.input, mode.computation.batch_size
        _check_shape(x, source)
        x = tf.cast(x, source.dtype)
        if size is None or x.shape[0] == size:
            return mode.nested(self._run(mode, x, self._untracked.variables, training))
        if training and mode is not self.blueprint.inference:
            raise UserError(
                f"this net trains on batches of {size} only, and got {x.shape[0] or 'any size'}. "
                "Give each clone batches of that size, or make the model for another."
            )
        values = {name: read(variable) for name, variable in self._untracked.variables.items()}
        run = functools.partial(self._run, mode, values=values, training=False, penalized=False)
        return mode.nested(_in_chunks(run, x, mode.computation))

    def compute_output_spec(self, x: keras.KerasTensor, training: bool | None = False) -> Any:
        mode = self.blueprint.mode(bool(training))
        size = mode.computation.batch_size
        _check_shape(x, mode.computation.input)

        def spec(y: tf.Tensor) -> keras.KerasTensor:
            shape = y.shape.as_list() if y.shape.rank is not None else [None]
            if shape and shape[0] in (None, size):
                shape[0] = x.shape[0]
            return keras.KerasTensor(shape, y.dtype.name)

        return mode.nested([spec(y) for y in mode.computation.outputs])

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"blueprint": self.blueprint.get_config()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        config = dict(config)
        return cls(Blueprint.from_config(config.pop("blueprint")), **config)

    def _add(self, name: str, trainable: bool) -> keras.Variable:
        blueprint, options = self.blueprint, {}
        declared, initial_values = blueprint.variables[name], blueprint.initial_values
        if name in blueprint.training.computation.assigned:
            # Each clone changes its own copy and only the first is read, as with slim's clone 0.
            options = {"synchronization": "auto" if trainable else "on_read"}
            options["aggregation"] = "only_first_replica"

        def initial(shape: Sequence[int], dtype: str) -> Any:
            if not initial_values:
                return tf.zeros(shape, dtype)
            with tf.init_scope():
                return tf.convert_to_tensor(initial_values(self._untracked.variables, name), dtype)

        short = name.rpartition("/")[2]
        variable = keras.Variable(
            initial, tuple(declared.shape), declared.dtype, trainable, False, name=short, **options
        )
        internals.track_variable(self, variable)
        return variables.with_name(variable, join(self.scope, name))

    def _add_regularizers(self, mode: Mode) -> None:
        """Makes each loss term of a single variable its regularizer, so that it counts once."""
        terms: dict[str, list[tf.Tensor]] = {}
        for term, name in mode.penalties:
            if self._is_regularizer(name):
                terms.setdefault(str(name), []).append(term)
        for name, own in terms.items():
            penalty = functools.partial(_penalty, mode.computation, own, name)
            self._untracked.variables[name].regularizer = Penalty(penalty)

    def _is_regularizer(self, name: str | None) -> bool:
        """Whether a variable's loss terms can be its regularizer, which Keras skips if frozen."""
        return name in self._untracked.variables and self._untracked.variables[str(name)].trainable

    def _run(
        self,
        mode: Mode,
        x: tf.Tensor,
        values: Mapping[str, Value],
        training: bool,
        penalized: bool = True,
    ) -> list[tf.Tensor]:
        computation = mode.computation
        counters = {
            op.name: tf.cast(self.global_step, op.get_attr("dtype"))
            for op in computation.variables
            if op.name not in values
        }
        replay = computation.replay(
            variables={**values, **counters},
            seed=Seed(*self.next_draw()) if computation.is_random else None,
            assigns=training,
            dtype=self.compute_dtype,
            substitutes=self._substitutes(mode, values, training),
        ).given([computation.input], [x])
        outputs = replay.tensors(computation.outputs)
        if penalized:
            terms = [term for term, name in mode.penalties if not self._is_regularizer(name)]
            self.add_loss([tf.reduce_sum(term) for term in replay.tensors(terms)])
        if training:
            replay.run(computation.updates)
            for site, norm in self._with_norms(mode):
                if norm.moves_statistics and norm.decay != site.decay:
                    norm.move(*replay.tensors([site.mean.batch_value, site.variance.batch_value]))
        return outputs

    def _substitutes(
        self, mode: Mode, values: Mapping[str, Value], training: bool
    ) -> dict[tf.Operation, Substitute]:
        found: dict[tf.Operation, Substitute] = {}
        if training:
            for site, norm in self._with_norms(mode):
                found |= norm.substitutes(site)
        elif self.blueprint.uses_stored_statistics:
            for site in mode.sites:
                found |= norms.stored(site, *(values[name] for name in site.names))
        return found

    def _with_norms(self, mode: Mode) -> list[tuple[norms.Site, norms.GraphNorm]]:
        known = self._untracked.norms
        return [(site, known[site.names]) for site in mode.sites if site.names in known]


@layers.serializable
class GraphModel(keras.Model):
    """`model(images, training=...)` gives what the old net gave."""

    def __init__(self, graph: GraphLayer, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.graph = graph
        self.built = True

    def call(self, images: layers.Tensor, training: bool | None = False) -> Any:
        return self.graph(images, training=training)

    def compute_output_spec(self, images: keras.KerasTensor, training: bool | None = False) -> Any:
        return self.graph.compute_output_spec(images, training)

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "graph": keras.saving.serialize_keras_object(self.graph)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config | {"graph": keras.saving.deserialize_keras_object(config["graph"])})


def _penalty(
    computation: Computation, terms: list[tf.Tensor], name: str, value: Value
) -> tf.Tensor:
    found = computation.replay(variables={name: read(value)}, waits=False).tensors(terms)
    return tf.add_n([tf.reduce_sum(term) if term.shape.rank else term for term in found])


def _check_shape(x: Any, source: tf.Tensor) -> None:
    wanted = source.shape
    if wanted.rank:
        wanted = tf.TensorShape([None]) + wanted[1:]
    if not wanted.is_compatible_with(x.shape):
        raise UserError(
            f"this net takes inputs of shape {wanted}, and got {tf.TensorShape(x.shape)}. Resize "
            "them, or make the model with another input_shape."
        )


def _in_chunks(
    run: Callable[[tf.Tensor], list[tf.Tensor]], x: tf.Tensor, computation: Computation
) -> list[tf.Tensor]:
    """Runs a batch of any size through a graph of a fixed batch size, padding the last chunk."""
    size, count = computation.batch_size, tf.shape(x)[0]
    assert size is not None
    for y in computation.outputs:
        if size > 1 and not (y.shape.rank and y.shape[0] == size):
            raise UserError(
                f"this net takes batches of {size} only, since its output {y.name} has no row for "
                "each example. Give it batches of that size."
            )
    rows = tf.reshape(tf.range((count + size - 1) // size * size) % count, [-1, size])
    chunks = tf.map_fn(
        tf.autograph.experimental.do_not_convert(lambda chunk: run(tf.gather(x, chunk))),
        rows,
        fn_output_signature=[y.dtype for y in computation.outputs],
    )

    def joined(parts: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        if not (y.shape.rank and y.shape[0] in (size, None)):
            return parts
        whole = tf.reshape(parts, tf.concat([[-1], tf.shape(parts)[2:]], 0))
        if y.shape[0] is None:
            return tf.ensure_shape(whole, y.shape)
        return tf.ensure_shape(whole[:count], x.shape[:1] + y.shape[1:])

    return list(map(joined, chunks, computation.outputs))
