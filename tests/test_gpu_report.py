import subprocess
import sys

from tests.helpers import ROOT, needs_no_gpu


@needs_no_gpu
def test_it_starts_with_torch_triton_timm_and_onnx_alone_and_lists_what_it_skipped(tmp_path):
    absent = "onnx_graphsurgeon polygraphy onnxruntime typer matplotlib tensorrt_rtx transformers"
    code = f"import sys; sys.modules.update(dict.fromkeys({absent.split()}))\n"
    code += "from benchmarks.gpu_report import main; sys.exit(main())"
    done = subprocess.run(
        [sys.executable, "-c", code, "--out", tmp_path], cwd=ROOT, capture_output=True, text=True, check=False
    )
    assert done.returncode == 3, done.stderr
    assert "- kernels: skipped: no GPU" in (tmp_path / "report.md").read_text()
