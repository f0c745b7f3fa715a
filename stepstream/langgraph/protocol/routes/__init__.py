"""The handlers of the protocol, in a module for each kind of resource."""
