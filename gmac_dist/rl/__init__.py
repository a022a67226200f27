"""Pure tensor maths. In shapes, T is time, B environment copies, K components, M particles."""
