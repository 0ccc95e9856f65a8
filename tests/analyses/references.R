# Prints the classical estimates that the tests and the pages quote.
# In examples/analyses: `Rscript ../../tests/analyses/references.R`.

show <- function(title, value) {
  cat("\n==", title, "\n")
  print(value, digits = 4)
}

sleep <- lme4::lmer(Reaction ~ I(Days - 2) + (I(Days - 2) | Subject), read.csv("random_slopes/sleepstudy.csv"), subset = Days >= 2)
show("random slopes", coef(summary(sleep)))
show("their spread", lme4::VarCorr(sleep))

library(mgcv)
helmet <- gam(list(accel ~ s(times, bs = "cr", k = 20), ~ s(times, bs = "cr", k = 10)), gaulss(b = 0), read.csv("smooth/mcycle.csv"))
show("smooth: the mean and the log sd", predict(helmet, data.frame(times = c(10, 20, 30, 40)), se.fit = TRUE))

library(survival)
gehan <- transform(read.csv("survival/gehan.csv"), drug = treat == "6-MP")
show("survival", summary(survreg(Surv(time, cens) ~ drug, gehan))$table)
show("by Cox's model", summary(coxph(Surv(time, cens) ~ drug, gehan))$conf.int)

trials <- metafor::escalc("RR", tpos, tneg, cpos, cneg, data = read.csv("meta_analysis/bcg.csv"))
bcg <- metafor::rma(yi, vi, mods = ~ I(ablat - 30), data = trials)
show("meta-analysis", coef(summary(bcg)))
show("its spread", confint(bcg)$random)

sids <- read.csv("disease_map/sids.csv", stringsAsFactors = TRUE)
borders <- read.csv("disease_map/borders.csv")
neighbours <- split(match(c(borders$right, borders$left), levels(sids$county)), factor(c(borders$left, borders$right), levels(sids$county)))
map <- gam(SID74 ~ s(county, bs = "mrf", xt = list(nb = neighbours)), poisson, sids, offset = log(BIR74 / 1000), method = "REML")
places <- data.frame(county = c("Anson", "Robeson", "Mecklenburg", "Wake", "Ashe"))
show("disease map: log rates", cbind(places, predict(map, places, se.fit = TRUE)))

design <- survey::svydesign(~1, strata = ~stype, weights = ~pw, data = read.csv("poststratification/sample.csv"))
show("post-stratification", survey::svymean(~api00, design))

nile <- StructTS(read.csv("state_space/nile.csv")$volume, "level")
show("state space: the two sds", sqrt(nile$coef))
show("its forecast", lapply(predict(nile, 10), function(values) values[c(1, 10)]))

infants <- nlme(conc ~ phenoModel(Subject, time, dose, lCl, lV), Phenobarb, lCl + lV ~ log(Wt / 1.5), pdDiag(lCl + lV ~ 1),
  start = c(-5, 1, 0.3, 1), na.action = NULL, naPattern = ~ !is.na(conc), weights = varPower(fixed = 1), control = list(pnlsTol = 0.1))
show("repeated doses", summary(infants)$tTable)
show("their spread", VarCorr(infants))
