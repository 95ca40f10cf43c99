"""A random model that from_paddle traced, for the Python module."""

import contextlib

from tests.conformance import harness
from tests.conformance.random_models import model
from tests.conformance.random_models.reference import Trained
from tests.conformance.random_models.subject import RegattaError, Subject


def _keywords(options):
    return {name.replace("-", "_"): value for name, value in options.items()}


class Traced(Subject):
    def __init__(self, recipe, module, folder):
        net = model.build(recipe)
        super().__init__(net, folder)
        self._module = module
        self._names = net.names
        with self._errors():
            specs, example = self.input_specs(), recipe.batch(0)
            self._model = module.from_paddle(net, specs, example=example)
        self.first_output = self._model.outputs[0].name
        self.tensors = [
            (tensor.name, len(tensor.shape))
            for tensor in self._model.inputs + self._model.parameters
        ]

    @contextlib.contextmanager
    def _errors(self):
        try:
            yield
        except self._module.InputError as error:
            raise RegattaError(harness.BAD_INPUT, str(error)) from error
        except self._module.RunError as error:
            raise RegattaError(1, str(error)) from error

    def _train(self, steps, options):
        arguments = (self._model, self.recipe.data(), steps)
        with (
            self._errors(),
            self._module.train(*arguments, **_keywords(options)) as training,
        ):
            tensors = {self._names[k]: a for k, a in training.state_dict().items()}
            return Trained(training.losses, tensors)

    def _run(self, options):
        with self._errors(), contextlib.closing(self._model):
            inputs, keywords = self.recipe.batch(0), _keywords(options)
            self._module.run(self._model, inputs, **keywords)
            return list(self._module.run(self._model, inputs, **keywords).values())
