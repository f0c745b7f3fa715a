"""The builder, the plan, the pure superstep, and the driver that runs, stores and emits."""
