# Writes every data file from the R package that it comes from: `Rscript extract.R`, in this folder.

from <- function(package, name) {
  found <- new.env()
  data(list = name, package = package, envir = found)
  found
}
save_as <- function(table, path) write.csv(table, path, row.names = FALSE, quote = FALSE)

save_as(lme4::sleepstudy, "random_slopes/sleepstudy.csv")
save_as(MASS::mcycle, "smooth/mcycle.csv")
save_as(MASS::gehan, "survival/gehan.csv")
save_as(from("metadat", "dat.bcg")$dat.bcg, "meta_analysis/bcg.csv")
save_as(data.frame(year = c(time(Nile)), volume = c(Nile)), "state_space/nile.csv")
save_as(as.data.frame(nlme::Phenobarb)[c("Subject", "Wt", "time", "dose", "conc")], "repeated_doses/phenobarb.csv")

flu <- from("EpiEstim", "Flu1918")$Flu1918$incidence
save_as(data.frame(day = seq_along(flu), cases = flu), "epidemic/flu.csv")

crossbill <- from("unmarked", "crossbill")$crossbill
save_as(crossbill[c("id", "ele", "forest", paste0("det99", 1:3), paste0("date99", 1:3))], "occupancy/crossbill.csv")

api <- from("survey", "api")
api$apistrat$pw <- round(api$apistrat$pw, 2)
save_as(api$apistrat[c("cname", "stype", "meals", "api00", "pw")], "poststratification/sample.csv")
cells <- aggregate(cbind(schools = 1, meals, api00) ~ stype + cname, api$apipop, sum)
cells[c("meals", "api00")] <- round(cells[c("meals", "api00")] / cells$schools, 2)
names(cells)[names(cells) == "api00"] <- "truth"
save_as(cells[c("cname", "stype", "meals", "schools", "truth")], "poststratification/population.csv")

sids <- from("spData", "nc.sids")
county <- rownames(sids$nc.sids)
save_as(data.frame(county, sids$nc.sids[c("BIR74", "SID74")]), "disease_map/sids.csv")
left <- rep(seq_along(county), lengths(sids$ncCR85.nb))
right <- unlist(sids$ncCR85.nb)
save_as(data.frame(left = county[left], right = county[right])[left < right, ], "disease_map/borders.csv")

# The shapefile has a header of 100 bytes, and then one polygon for each county, in the order of the table.
shapes <- file(system.file("shapes/sids.shp", package = "spData"), "rb")
invisible(readBin(shapes, "raw", 100))
outlines <- lapply(county, function(name) {
  readBin(shapes, "raw", 44)
  counts <- readBin(shapes, "integer", 2, endian = "little")
  starts <- readBin(shapes, "integer", counts[1], endian = "little")
  points <- round(matrix(readBin(shapes, "double", 2 * counts[2], endian = "little"), 2), 2)
  data.frame(county = name, part = findInterval(seq_len(counts[2]) - 1, starts), lon = points[1, ], lat = points[2, ])
})
close(shapes)
save_as(do.call(rbind, outlines), "disease_map/outlines.csv")
