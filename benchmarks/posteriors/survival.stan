data { int N; int K; vector[N] time; vector[N] event; matrix[N, K] X; }
transformed data { vector[N] log_time = log(time); real events = sum(event); }
parameters { real<lower=0> shape; real a; vector[K] b; }
model {
  vector[N] z = shape * (log_time - a - X * b);
  shape ~ gamma(2, 1); a ~ normal(0, 5); b ~ std_normal();
  target += events * log(shape) + dot_product(event, z) - sum(exp(z));
}
