"""Two import-linter contracts that it does not have built in. `pyproject.toml` sets them up."""

from graphlib import CycleError, TopologicalSorter

from importlinter import Contract, ContractCheck, fields, output


def _package_of(module):
    """`stepstream.engine` for `stepstream.engine.api.stream`."""
    return ".".join(module.split(".")[:2])


class _ListsFaults(Contract):
    def check(self, graph, verbose):
        faults = sorted(self.faults(graph))
        return ContractCheck(kept=not faults, metadata={"faults": faults})

    def render_broken_contract(self, check):
        for fault in check.metadata["faults"]:
            output.print_error(fault, bold=False)


class NoCycles(_ListsFaults):
    """No modules import each other in a circle, be it inside a function or only for a type."""

    def faults(self, graph):
        imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
        try:
            TopologicalSorter(imports).prepare()
        except CycleError as error:
            yield " -> ".join(reversed(error.args[1]))


class TopsOnly(_ListsFaults):
    """`packages` import only the top of another package, or one of the `public_modules`."""

    packages = fields.SetField(subfield=fields.StringField())
    public_modules = fields.SetField(subfield=fields.StringField())

    def faults(self, graph):
        for importer in graph.modules:
            if _package_of(importer) not in self.packages:
                continue
            for imported in graph.find_modules_directly_imported_by(importer):
                is_inner = _package_of(imported) not in (imported, _package_of(importer))
                if is_inner and imported not in self.public_modules:
                    yield f"{importer} -> {imported}"
