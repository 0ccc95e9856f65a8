data { int N; int K; int C; array[N] int y; matrix[N, K] X; }
parameters { vector[K] b; ordered[C - 1] cuts; }
model { b ~ normal(0, 2); cuts ~ normal(0, 5); y ~ ordered_logistic(X * b, cuts); }
