"""Starts Genesis on a backend and runs the canonical reduction; with --scene, also drops a box."""

from typing import Any

import probe_kit as kit
import probe_reduction as reduction

STEPS = 10
STEP_SECONDS = 0.01
GRAVITY = 9.81
DROP_HEIGHT = 1.0


def drop_a_box(gs: Any) -> None:
    kit.stage("scene")
    options = gs.options.SimOptions(dt=STEP_SECONDS, gravity=(0.0, 0.0, -GRAVITY))
    scene = gs.Scene(sim_options=options, show_viewer=False)
    scene.add_entity(gs.morphs.Plane())
    box = scene.add_entity(gs.morphs.Box(size=(0.1, 0.1, 0.1), pos=(0.0, 0.0, DROP_HEIGHT)))
    scene.build()

    kit.stage("step")
    for _ in range(STEPS):
        scene.step()
    fall = DROP_HEIGHT - float(box.get_pos()[2])
    kit.facts(fall=f"{fall:.4f}")
    # Wide enough for any integrator, and far from a box that never moved.
    kit.check_close("the box's fall in metres", fall, GRAVITY * (STEPS * STEP_SECONDS) ** 2 / 2, 0.02)


def main() -> None:
    parser = kit.argument_parser(__doc__)
    parser.add_argument("--init-order", choices=["genesis-first", "quadrants-first"], default="genesis-first")
    parser.add_argument("--scene", action="store_true")
    options = parser.parse_args()

    kit.stage("import")
    import genesis as gs
    import torch

    # Before 0.4, Genesis compiled its kernels with Taichi.
    qd = getattr(gs, "qd", None) or gs.ti
    kit.facts(genesis=gs.__version__, torch=torch.__version__, **{qd.__name__: reduction.version(qd)})

    if options.init_order == "quadrants-first":
        kit.stage("init-quadrants")
        qd.init(arch=getattr(qd, options.backend))

    kit.stage("init")
    if not hasattr(gs, options.backend):
        kit.fail(f"this Genesis has no {options.backend} backend")
    gs.init(backend=getattr(gs, options.backend))
    kit.facts(torch_device=gs.device)
    reduction.check_backend(qd, options.backend)

    reduction.reduce_and_fill(qd)
    if options.scene:
        drop_a_box(gs)
    kit.done()


if __name__ == "__main__":
    main()
