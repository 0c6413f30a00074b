"""How well `tl.cell_type_expression` recovers each type's interferon response in the Kang cells.

Half the donors make the reference. The other half are mixed, one donor and condition to a sample, and the estimates are
measured against the very cells that were mixed: the error, over genes, of the log2 fold change between conditions
(`response`), and of each sample's log2 expression about its mean over samples (`per sample`).
"""

import warnings

import anndata as ad
import numpy as np
import pandas as pd
from common import SHARED, show

import equimix as em

N_SAMPLES, N_CELLS, N_SPLITS = 60, 1000, 4
ABUNDANT = 0.05  # of the cells
EXPRESSED_CPM = 100
FLOOR_CPM = 20


def mix(cells: ad.AnnData, types: list[str], rng: np.random.Generator) -> tuple[ad.AnnData, np.ndarray]:
    """Bulk samples, and the samples x types x genes counts that they are the sums of."""
    pools = list(cells.obs.groupby(["donor", "condition"], observed=True).indices.items())
    codes = pd.Categorical(cells.obs["cell_type"], types).codes
    usual = np.bincount(codes, minlength=len(types)) / len(codes)
    parts, labels = np.zeros((N_SAMPLES, len(types), cells.n_vars)), []
    for sample in range(N_SAMPLES):
        label, members = pools[sample % len(pools)]
        labels.append(label)
        for code, number in enumerate(rng.multinomial(N_CELLS, rng.dirichlet(15 * usual + 0.1))):
            if len(own := members[codes[members] == code]):
                parts[sample, code] = np.bincount(rng.choice(own, number), minlength=cells.n_obs) @ cells.X
    obs = pd.DataFrame(labels, [f"s{sample}" for sample in range(N_SAMPLES)], ["donor", "condition"])
    return ad.AnnData(parts.sum(axis=1), obs=obs, var=cells.var[[]]), parts


def cpm(counts: np.ndarray) -> np.ndarray:
    return 1e6 * counts / np.maximum(counts.sum(axis=-1, keepdims=True), 1e-9)


def estimates(bulk: ad.AnnData, reference: em.Reference) -> dict[str, np.ndarray]:
    em.tl.deconvolve(bulk, reference)
    ours = em.tl.cell_type_expression(bulk, "deconv", min_share=0).X.reshape(bulk.n_obs, -1, bulk.n_vars)
    em.tl.deconvolve(bulk, reference, method="instaprism", unit="rna", key_added="prism")
    expected = bulk.obsm["prism"].to_numpy()[:, :, None] * (cpm(reference.type_sums) + 0.01)
    split = bulk.X[:, None] * expected / expected.sum(axis=1, keepdims=True)
    return {"equimix": ours, "bulk": np.broadcast_to(cpm(bulk.X)[:, None], ours.shape), "instaprism": cpm(split)}


def errors(cells: ad.AnnData, seed: int, conditions: list[str]) -> list[dict[str, object]]:
    rng = np.random.default_rng(seed)
    held_out = cells.obs["donor"].isin(rng.permutation(cells.obs["donor"].unique())[:4]).to_numpy()
    training = cells[~held_out & cells.obs["condition"].isin(conditions).to_numpy()]
    reference = em.pp.reference(training, cell_type="cell_type", donor="donor")
    test = cells[held_out & cells.obs["cell_type"].isin(reference.cell_types).to_numpy()].copy()
    bulk, parts = mix(test, reference.cell_types, rng)
    rows, frequency = [], cells.obs["cell_type"].value_counts(normalize=True)
    for method, values in estimates(bulk, reference).items():
        for code, name in enumerate(reference.cell_types):
            if frequency[name] < ABUNDANT:
                continue
            present = parts[:, code].sum(axis=1) > 0.02 * bulk.X.sum(axis=1)
            genes = cpm(parts[present, code]).mean(axis=0) > EXPRESSED_CPM
            truth, guess = cpm(parts[present, code])[:, genes], values[present, code][:, genes]
            stimulated = (bulk.obs["condition"] == "stim").to_numpy()[present]
            if stimulated.all() or not stimulated.any():
                continue
            true_change, change = (
                np.log2((x[stimulated].mean(axis=0) + FLOOR_CPM) / (x[~stimulated].mean(axis=0) + FLOOR_CPM))
                for x in (truth, guess)
            )
            rows.append(
                {
                    "cell_type": name,
                    "method": method,
                    "response RMSE": np.sqrt(np.mean((change - true_change) ** 2)),
                    "response r": np.corrcoef(change, true_change)[0, 1],
                    "per sample RMSE": np.sqrt(np.log2((guess + FLOOR_CPM) / (truth + FLOOR_CPM)).var(axis=0).mean()),
                }
            )
    return rows


if __name__ == "__main__":
    warnings.simplefilter("ignore", em.EquimixWarning)
    kang = ad.read_h5ad(SHARED / "data" / "sc_kang_stim.h5ad")
    for kept in (["ctrl"], ["ctrl", "stim"]):
        table = pd.DataFrame([row for seed in range(N_SPLITS) for row in errors(kang, seed, kept)])
        show(f"Reference of {' and '.join(kept)} cells", table.groupby(["cell_type", "method"]).mean().unstack())
