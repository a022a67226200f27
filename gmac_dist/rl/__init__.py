"""Pure tensor maths. In shapes, T is time, B environments, K components, M particles."""
