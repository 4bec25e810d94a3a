"""Parse YAML settings with PyYAML. Duplicate keys are refused, and every error is one line."""

from typing import Any

import yaml

from sumrank_jax.core.errors import RecipeError

MAX_VALUES = 100_000  # counted with aliases expanded


def parse_yaml(text: str | bytes, source: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        raise RecipeError(f"{source}{line}: {error.problem}") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise RecipeError(f"{source}: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise RecipeError(f"{source}: the settings are nested too deeply, or contain themselves") from None


class _Loader(yaml.SafeLoader):
    def construct_document(self, node: yaml.Node) -> Any:
        self._seen = 0
        self._check(node)
        return super().construct_document(node)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError, TypeError):  # such as the date 2024-13-45
            raise _error(
                node, f"not a valid {node.tag.rpartition(':')[2]}: put quotes around it if it is text"
            ) from None

    def _check(self, node: yaml.Node) -> None:
        """Refuse duplicate keys, of which PyYAML would silently keep the last."""
        self._seen += 1
        if self._seen > MAX_VALUES:
            raise _error(node, f"more than the limit of {MAX_VALUES:,} values")
        if isinstance(node, yaml.SequenceNode):
            for item in node.value:
                self._check(item)
        elif isinstance(node, yaml.MappingNode):
            names: set[str] = set()
            for key, value in node.value:
                if not isinstance(key, yaml.ScalarNode):
                    raise _error(key, "a setting's name is a word, not a list or a mapping")
                if key.value in names and key.value != "<<":
                    raise _error(key, f"{key.value} is set twice")
                names.add(key.value)
                self._check(value)


def _error(node: yaml.Node, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
