# Writes workspace.RData: Rscript workspace.R
first <- data.frame(
  r = factor(c("high", "low", "mid"), levels = c("low", "mid", "high"), ordered = TRUE),
  day = as.Date(c("2026-03-04", NA, "2026-01-02")),
  at = as.POSIXct("1970-01-02 12:00", tz = "UTC") + 6 * 3600 * 0:2,
  n = c(1L, NA, 3L),
  y = c(1, 2, 3)
)
second <- data.frame(y = c(7, 8))
X <- matrix(1:6, 3, dimnames = list(NULL, c("p", "q")))
u <- c(mid = 20, high = 30, low = 10)
s <- 2.5
save(first, second, X, u, s, file = "workspace.RData")
