data { int N; int K; vector[N] y; matrix[N, K] X; }
parameters { real a; vector[K] b; real<lower=0> sigma; real<lower=0> nu; }
model {
  a ~ normal(0, 10); b ~ normal(0, 5); sigma ~ normal(0, 5); nu ~ gamma(2, 0.1);
  y ~ student_t(nu, a + X * b, sigma);
}
