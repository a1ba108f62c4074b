"""Print docs/api.md, which is generated from the signatures and docstrings of the public API."""

import inspect
import re
from collections import defaultdict
from dataclasses import fields, is_dataclass
from typing import TypeAliasType, get_args

import bagging_cli

INTRODUCTION = """\
# Python API reference

Everything here is imported from `bagging_cli`. [Using Python](python.md) has examples, and lists
the [inputs](python.md#pass-a-table) that a `TableLike` can be. `make reference` generates this page
from the signatures and docstrings."""
KEYWORD_INTRODUCTION = """\
## Keywords

Each keyword corresponds to a [flag](reference.md), and `None` selects its default. Every function
and method that takes `**options` accepts these:"""
RESULT_INTRODUCTION = """\
## Results

[JSON reports](json.md) explains each attribute. A comment gives the JSON key where that differs
from the attribute's name. A report has `passed`, which is true unless a gate or a check failed, and
`describe()`, which returns its JSON as a dict. `CheckReport.failing` lists the kinds of finding
that failed. The classes nested in the reports are not exported."""
MAX_SIGNATURE_WIDTH = 90

PUBLIC_OBJECTS = [getattr(bagging_cli, name) for name in bagging_cli.__all__]
REPORT_CLASSES = [item for item in PUBLIC_OBJECTS if hasattr(item, "passed")]


def parse_docstring(documented_object):
    """Return the description, and the text of each entry in an `Args:` section by name."""
    docstring = inspect.cleandoc(documented_object.__doc__)
    description, *sections = re.split(r"(?m)^(?:Keyword )?Args:\n", docstring)
    entries = re.findall(r"(?m)^ {4}(\w+): (.*(?:\n {5}.*)*)", "".join(sections))
    return description.strip(), {name: " ".join(text.split()) for name, text in entries}


def list_functions(members):
    """Return the public functions of this package among `members`, in source order."""
    functions = [
        function
        for function in map(inspect.unwrap, members)
        if inspect.isfunction(function)
        and function.__module__.startswith(bagging_cli.__name__)
        and not function.__name__.startswith("_")
    ]
    return sorted(functions, key=lambda function: function.__code__.co_firstlineno)


def list_methods(public_class):
    return list_functions(member for _, member in inspect.getmembers_static(public_class))


def iter_nested_classes(annotation):
    """Yield each dataclass that can occur in a value of the type `annotation`, with repeats."""
    if is_dataclass(annotation):
        yield annotation
        for field in fields(annotation):
            yield from iter_nested_classes(field.type)
    for argument in get_args(annotation):
        yield from iter_nested_classes(argument)


def list_result_classes():
    """Return the report classes and the dataclasses that they contain, each with its subclasses."""
    classes = [item for report in REPORT_CLASSES for item in iter_nested_classes(report)]
    return list(dict.fromkeys(item for base in classes for item in [base, *base.__subclasses__()]))


def get_json_key(field):
    """Return the key in the `Annotated` type of `field`, or else the field's name."""
    return str(getattr(field.type, "__metadata__", [field.name])[0])


def shorten_type_names(text):
    """Remove the module names in `text`, and replace this package's array aliases with ndarray."""
    return re.sub(r"(Any|Float)Array", "ndarray", re.sub(r"\b([a-z_]+\.)+(?=[A-Za-z])", "", text))


def render_table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(x.replace('|', r'\|') for x in line)} |" for line in lines)


def render_signature(name, function):
    signature = inspect.signature(function)
    parameters = [item for item in signature.parameters.values() if item.name != "self"]
    text = signature.replace(parameters=parameters).format(max_width=MAX_SIGNATURE_WIDTH)
    return f"```py\n{name}{shorten_type_names(text)}\n```"


def render_result_class(result_class):
    """Return a class stub with the fields that `result_class` defines."""
    base = result_class.__base__
    lines = [f"class {result_class.__name__}{f'({base.__name__})' if is_dataclass(base) else ''}:"]
    for field in fields(result_class):
        if field.name in inspect.get_annotations(result_class):
            annotation = (
                field.type.__origin__ if hasattr(field.type, "__metadata__") else field.type
            )
            if isinstance(annotation, TypeAliasType):
                annotation = annotation.__value__
            comment = "" if get_json_key(field) == field.name else f'  # "{get_json_key(field)}"'
            type_text = shorten_type_names(inspect.formatannotation(annotation)).replace("'", '"')
            lines.append(f"{field.name}: {type_text}{comment}")
    return "\n    ".join(lines)


class ReferenceWriter:
    """Collects the `paragraphs` of the page, and writes each repeated part only once."""

    def __init__(self, functions):
        """`functions` are those whose common keywords get a table of their own."""
        keyword_dicts = list(filter(None, (parse_docstring(item)[1] for item in functions)))
        self._common_keywords = {
            keyword: text
            for keyword, text in keyword_dicts[0].items()
            if all(keywords.get(keyword) == text for keywords in keyword_dicts)
        }
        self._callers = defaultdict(lambda: defaultdict(list))  # by keyword, then by its text
        self._first_names = {}  # by a function, or by the items of an `Args:` section
        self.paragraphs = [INTRODUCTION]

    def add_function(self, name, function):
        self.paragraphs.append(f"### {name}")
        if (first_name := self._first_names.setdefault(function, name)) != name:
            self.paragraphs.append(f"See `{first_name}`.")
            return
        description, keywords = parse_docstring(function)
        self.paragraphs += [render_signature(name, function), description]
        if own_keywords := [item for item in keywords if item not in self._common_keywords]:
            keyword_list = ", ".join(f"`{keyword}`" for keyword in own_keywords)
            self.paragraphs.append(f"[Keywords](#keywords): {keyword_list}, and the common ones.")
        for keyword in own_keywords:
            self._callers[keyword][keywords[keyword]].append(name)

    def add_class(self, public_class):
        name = public_class.__name__
        description, parameters = parse_docstring(public_class)
        self.paragraphs += [f"## {name}", description]
        first_name = self._first_names.setdefault(tuple(parameters.items()), name)
        if parameters and first_name != name:
            self.paragraphs.append(f"It has the parameters of `{first_name}`.")
        elif parameters:
            rows = [
                [f"`{item.name}`", f"`{item.default!r}`", parameters[item.name]]
                for item in inspect.signature(public_class).parameters.values()
            ]
            self.paragraphs.append(render_table(["Parameter", "Default", "Meaning"], rows))
        for method in list_methods(public_class):
            self.add_function(f"{name}.{method.__name__}", method)

    def add_keywords(self):
        """Add the keyword tables. A keyword with several meanings has a row for each."""
        common_rows = [[f"`{keyword}`", text] for keyword, text in self._common_keywords.items()]
        other_rows = [
            [f"`{keyword}`" + (f" in `{'`, `'.join(callers)}`" if index else ""), text]
            for keyword, callers_by_text in sorted(self._callers.items())
            for index, (text, callers) in enumerate(callers_by_text.items())
        ]
        self.paragraphs += [
            KEYWORD_INTRODUCTION,
            render_table(["Common keyword", "Meaning"], common_rows),
            "The other keywords apply to the functions and methods that list them:",
            render_table(["Keyword", "Meaning"], other_rows),
        ]


def render_api_reference():
    functions = list_functions(PUBLIC_OBJECTS)
    writer = ReferenceWriter([*functions, *list_methods(bagging_cli.Model)])
    writer.paragraphs.append("## Functions")
    for function in functions:
        writer.add_function(function.__name__, function)
    classes = set(filter(inspect.isclass, PUBLIC_OBJECTS)).difference(REPORT_CLASSES)
    for public_class in sorted(classes, key=lambda item: (item.__module__, item.__name__)):
        writer.add_class(public_class)
    writer.add_keywords()
    stubs = "\n\n\n".join(map(render_result_class, list_result_classes()))
    return "\n\n".join([*writer.paragraphs, RESULT_INTRODUCTION, f"```py\n{stubs}\n```\n"])


if __name__ == "__main__":
    print(render_api_reference(), end="")
