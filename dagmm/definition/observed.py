"""Which of a model's variables its data usually holds, for when there is no data to say."""

from dagmm.definition import Definition


def usually_observed(definition: Definition) -> list[str]:
    """Return the inputs and the outputs: real variables, `o`, and those that affect no other.

    If every variable feeds back, the outputs are those that are not chains of their own.
    """
    template, families = definition.template, definition.families
    edges = {(parent.name, factor.name) for factor in template.written for parent in factor.parents}
    causes = {parent for parent, child in edges if parent != child}
    modelled = template.modelled
    outputs = [n for n in modelled if n not in causes or n == "o" or not families[n].discrete]
    outputs = outputs or [n for n in modelled if (n, n) not in edges and n not in template.statics]
    return [name for name in template.names if name in template.inputs or name in outputs]
