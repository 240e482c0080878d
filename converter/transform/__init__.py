"""Graph transforms: the stage between fusion and the output format."""

from converter.transform.base import Transform, register_transform

__all__ = ["Transform", "register_transform"]
__members__ = {
    "Transform": """adapt add_input apply choose_samples copy details for_formats for_parts max_error on_input on_node
        on_outputs output_format rtol samples""",
}
