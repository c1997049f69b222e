//! Short, tested examples of one pattern each.
