"""Operations that are kernels of their own, each with a declared adjoint: recurrences, ODEs and linear algebra."""
