from tests.state_kinds import frozen_model, kind, model, mutable_model  # noqa: F401
