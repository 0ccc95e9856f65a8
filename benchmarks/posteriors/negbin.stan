data { int N; int S; int D; array[N] int y; vector[N] x; array[N] int site; array[N] int day; }
parameters { real a; real b; real<lower=0> phi; real<lower=0> s_site; real<lower=0> s_day; vector[S] u; vector[D] v; }
model {
  a ~ normal(0, 5); b ~ normal(0, 2); phi ~ gamma(2, 0.2); s_site ~ std_normal(); s_day ~ std_normal();
  u ~ normal(0, s_site); v ~ normal(0, s_day);
  y ~ neg_binomial_2_log(a + b * x + u[site] + v[day], phi);
}
