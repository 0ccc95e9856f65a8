data { int N; int K; int C; array[N] int y; matrix[N, K] X; }
parameters { matrix[K, C - 1] free; }
transformed parameters { matrix[K, C] B = append_col(rep_vector(0, K), free); real last = B[K, C]; }
model { to_vector(free) ~ normal(0, 2); y ~ categorical_logit_glm(X, rep_vector(0, C), B); }
