"""Edge reversal: a new template and new tables that keep a model's distribution."""
