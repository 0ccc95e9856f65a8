data { int N; int J; array[N] int group; vector[N] x; vector[N] y; }
parameters { real mu; real b; real<lower=0> tau; real<lower=0> sigma; vector[J] a; }
model {
  mu ~ normal(0, 5); b ~ normal(0, 5); tau ~ normal(0, 2); sigma ~ normal(0, 2);
  a ~ normal(mu, tau); y ~ normal(a[group] + b * x, sigma);
}
