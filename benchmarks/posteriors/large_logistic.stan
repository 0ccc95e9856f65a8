data { int N; int K; array[N] int y; matrix[N, K] X; }
parameters { real a; vector[K] b; }
model { a ~ normal(0, 5); b ~ normal(0, 5); y ~ bernoulli_logit_glm(X, a, b); }
