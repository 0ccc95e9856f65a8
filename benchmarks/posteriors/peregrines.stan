data { int n; vector[n] year; array[n] int C; }
transformed data { matrix[n, 3] X = append_col(year, append_col(year .* year, year .* year .* year)); }
parameters {
  real<lower=-20, upper=20> alpha; vector<lower=-10, upper=10>[3] beta; real<lower=0, upper=5> sigma; vector[n] z;
}
transformed parameters { vector[n] eps = sigma * z; }
model { z ~ std_normal(); C ~ poisson_log(alpha + X * beta + eps); }
